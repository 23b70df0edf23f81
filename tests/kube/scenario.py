"""Installs the chart, and disrupts and scales it under load. `run` starts this inside an empty Kubernetes."""

import base64
import contextlib
import json
import ssl
import subprocess
import tempfile
import time
import urllib.request
from collections.abc import Callable, Iterator
from typing import Any

import pika
from load import LANES, PERSISTENT, Load

CHART = "./helm/leveret"
PATIENCE_SECONDS = 240


def run(line: str, *more: str, succeeds: bool = True) -> str:
    done = subprocess.run([*line.split(), *more], capture_output=True, text=True, timeout=600, check=False)
    assert (done.returncode == 0) == succeeds, f"{line}\n{done.stdout}{done.stderr}"
    return done.stdout if succeeds else done.stdout + done.stderr


def get(what: str) -> Any:
    return json.loads(run(f"kubectl get -o json {what}"))


def wait_until(what: str, condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while True:
        with contextlib.suppress(OSError):
            if condition():
                return
        assert time.monotonic() < deadline, f"gave up waiting until {what}"
        time.sleep(1)


def password() -> str:
    return base64.b64decode(get("secret leveret")["data"]["admin-password"]).decode()


def pods() -> dict[str, Any]:
    return {pod["metadata"]["name"]: pod for pod in get("pods -l app.kubernetes.io/component=broker")["items"]}


def pod_ids() -> set[str]:
    return {pod["metadata"]["uid"] for pod in pods().values()}


def node(ordinal: int) -> str:
    return f"leveret@leveret-{ordinal}.leveret-nodes"


def upgrade(*options: str, succeeds: bool = True) -> str:
    return run(f"helm upgrade leveret {CHART} --reuse-values", *options, succeeds=succeeds)


class Release:
    def __init__(self) -> None:
        self.password = password()
        self.load = Load(self.parameters())

    def parameters(self, host: str = "leveret", **more: Any) -> pika.ConnectionParameters:
        login = pika.PlainCredentials("admin", self.password)
        return pika.ConnectionParameters(host, credentials=login, heartbeat=10, socket_timeout=2, **more)

    def api(self, path: str) -> Any:
        login = base64.b64encode(f"admin:{self.password}".encode()).decode()
        request = urllib.request.Request(
            f"http://leveret:15672/api/{path}", headers={"Authorization": f"Basic {login}"}
        )
        with urllib.request.urlopen(request, timeout=10) as answer:
            return json.load(answer)

    def is_whole(self, size: int) -> bool:
        """Whether Kubernetes and the cluster agree on the nodes, and every shard is where it should be."""
        statefulset = get("statefulset leveret")
        status = statefulset["status"]
        counts = [status.get(count) for count in ["replicas", "updatedReplicas", "availableReplicas"]]
        if counts != [size] * 3 or status["observedGeneration"] != statefulset["metadata"]["generation"]:
            return False
        cluster = self.api("cluster")
        members = [(each["name"], each["running"], each["draining"]) for each in cluster["nodes"]]
        return members == [(node(ordinal), True, False) for ordinal in range(size)] and all(
            shard["leader"] and not shard["moving"] and len(shard["voters"]) == len(shard["replicas"])
            for shard in cluster["shards"]
        )

    @contextlib.contextmanager
    def step(self, title: str, size: int) -> Iterator[None]:
        began, self.load.longest_gap = time.monotonic(), 0
        yield
        wait_until(f"{size} nodes are whole", lambda: self.is_whole(size))
        wait_until("clients get further", self.load.progress())
        restarted = [name for name, pod in pods().items() if pod["status"]["containerStatuses"][0]["restartCount"]]
        assert not restarted, f"{restarted} crashed, or failed a probe"
        print(
            f"ok  {title}: {time.monotonic() - began:.0f} s, longest wait for a confirm {self.load.longest_gap:.1f} s"
        )

    def scale_up(self) -> None:
        before = pod_ids()
        upgrade("--set", "replicas=5")

        def leaders() -> set[str]:
            return {queue["leader"] for queue in self.api("queues") if queue["name"].startswith("live-")}

        wait_until("each node leads a queue", lambda: self.is_whole(5) and leaders() == set(map(node, range(5))))
        assert before < pod_ids(), "scaling restarted a pod"


def install() -> None:
    began = time.monotonic()
    # Kubernetes then refuses any pod that may run as root, or keeps a capability.
    run("kubectl label namespace default pod-security.kubernetes.io/enforce=restricted")
    run(f"helm install leveret {CHART}")
    run("helm test leveret")
    run("kubectl rollout status statefulset/leveret")
    users = json.loads(run("kubectl exec leveret-0 -- leveret users list --json"))
    assert [user["name"] for user in users] == ["admin"], users
    assert "Read-only" in run("kubectl exec leveret-0 -- touch /tmp/file", succeeds=False)
    print(f"ok  install and helm test: {time.monotonic() - began:.0f} s")


def disrupt(release: Release) -> None:
    with release.step("delete a pod", 3):
        run("kubectl delete pod leveret-1")
    with release.step("delete all pods", 3):
        run("kubectl delete pods -l app.kubernetes.io/component=broker")
    # The first pod, which is the one that could found a second cluster.
    with release.step("delete a pod with its volume", 3):
        claim = get("pvc data-leveret-0")["metadata"]["uid"]
        run("kubectl delete pvc/data-leveret-0 pod/leveret-0")
        wait_until("it is ready again", lambda: release.is_whole(3))
        assert get("pvc data-leveret-0")["metadata"]["uid"] != claim


def roll(release: Release) -> None:
    with tempfile.TemporaryDirectory() as home, release.step("rolling upgrade that adds TLS and definitions", 3):
        run(
            "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=leveret",
            *f"-addext subjectAltName=DNS:leveret -keyout {home}/key -out {home}/crt".split(),
        )
        run(f"kubectl create secret tls leveret-tls --cert {home}/crt --key {home}/key")
        before = pod_ids()
        upgrade(
            *f"--values {CHART}/ci/settings-values.yaml --set tls.existingSecret=leveret-tls".split(),
            *["--set", r"podLabels.topology\.kubernetes\.io/zone=east"],
        )
        wait_until("the pods are replaced", lambda: release.is_whole(3))
        assert not before & pod_ids() and password() == release.password
        assert [(each["zone"], each["mem_limit"] < 768 << 20) for each in release.api("nodes")] == [("east", True)] * 3
        tls = pika.SSLOptions(ssl.create_default_context(cafile=f"{home}/crt"), "leveret")
        with pika.BlockingConnection(release.parameters(port=5671, ssl_options=tls)) as connection:
            connection.channel().queue_declare("defined", passive=True)


def scale(release: Release) -> None:
    with release.step("scale from 3 to 5", 5):
        release.scale_up()
    with pika.BlockingConnection(release.parameters("leveret-4.leveret-nodes")) as connection:
        channel = connection.channel()
        channel.confirm_delivery()
        channel.queue_declare("one-copy", durable=True, arguments={"x-queue-type": "classic"})
        channel.basic_publish("", "one-copy", b"moves too", PERSISTENT)

    with release.step("refuse to scale down while an only copy is out of reach", 5):
        # The pod keeps failing on this image, until it is replaced.
        run("kubectl set image pod/leveret-4 leveret=busybox:local")
        wait_until("the node is down", lambda: not release.api("cluster")["nodes"][4]["running"])
        refusal = upgrade("--set", "replicas=3", succeeds=False)
        assert "1 queues would be lost" in refusal and len(pods()) == 5, refusal
        run("kubectl delete pod leveret-4")

    with release.step("scale from 5 to 3", 3):
        upgrade("--set", "replicas=3")
    volumes = {claim["metadata"]["uid"] for claim in get("pvc")["items"]}
    with release.step("scale from 3 to 5, over the old volumes", 5):
        release.scale_up()
        assert volumes == {claim["metadata"]["uid"] for claim in get("pvc")["items"]}
    with release.step("roll back to 3", 3):
        run("helm rollback leveret")


def audit(release: Release) -> None:
    load = release.load
    load.stop_publishing()
    wait_until("all is consumed", lambda: all(a <= b.copy() for a, b in zip(load.confirmed, load.consumed)))
    for lane in range(LANES):
        missing = load.missing_from_kept(lane)
        assert not missing, f"kept-{lane} has lost {len(missing)} confirmed messages, such as {min(missing)}"
    with pika.BlockingConnection(release.parameters()) as connection:
        assert connection.channel().basic_get("one-copy")[2] == b"moves too"
    assert release.api("cluster")["losses"] == []
    run("helm test leveret")
    print(f"ok  {sum(map(len, load.confirmed))} messages confirmed, and none lost; {load.reconnects} reconnects")


def validate_options() -> None:
    """The API server checks what no linter does. It does not know the Prometheus Operator's kinds."""
    for values in ["tls", "existing-secrets", "load-balancer", "scheduling"]:
        with tempfile.NamedTemporaryFile("w") as manifest:
            print(
                run(f"helm template other {CHART} --values {CHART}/ci/{values}-values.yaml"), file=manifest, flush=True
            )
            run(f"kubectl create --dry-run=server --validate=strict -f {manifest.name}")
    print("ok  the API server accepts the other options")


def main() -> None:
    try:
        install()
        run("kubectl create priorityclass high --value 1")
        validate_options()
        release = Release()
        for part in [disrupt, roll, scale, audit]:
            part(release)
    except BaseException:
        for line in ["get pods,pvc -o wide", "logs -l app.kubernetes.io/name=leveret --prefix --tail 30"]:
            subprocess.run(["kubectl", *line.split()], check=False)
        raise


if __name__ == "__main__":
    main()
