package leveret;

import static org.junit.jupiter.api.Assertions.assertNotNull;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.util.concurrent.BlockingQueue;
import java.util.concurrent.TimeUnit;

/** The cluster that tests/with-nodes has started. */
final class Nodes {
    static final int PATIENCE_SECONDS = 60;

    private Nodes() {
    }

    static void killTheFirst() {
        long pid = Long.parseLong(System.getenv("NODE_PIDS").split(" ")[0]);
        assertTrue(ProcessHandle.of(pid).orElseThrow().destroyForcibly());
    }

    static <T> T next(BlockingQueue<T> arrivals) throws InterruptedException {
        T arrival = arrivals.poll(PATIENCE_SECONDS, TimeUnit.SECONDS);
        assertNotNull(arrival, "nothing arrived");
        return arrival;
    }
}
