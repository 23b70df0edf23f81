import { path, request } from "../core/api.js";
import { download, h } from "../core/dom.js";
import { ask, form } from "../ui/dialog.js";
import { field, vhostSelect } from "../ui/fields.js";
import { card, columns, heading, muted } from "../ui/parts.js";

/** @param {string} vhost Empty for the whole cluster. */
const targetOf = (vhost) => (vhost ? path`definitions/${vhost}` : "definitions");

const scope = () => field("Scope", vhostSelect({ name: "vhost" }, "The whole cluster"));

function exportForm() {
  const note = h("p", {}, "Those of the whole cluster include password hashes, so keep the file safe.");
  return form([note, scope()], h("button", { class: "primary" }, "Download"), async ({ vhost }) => {
    const response = await request("GET", targetOf(vhost));
    download(`definitions-${new Date().toISOString().slice(0, 10)}.json`, await response.blob());
  });
}

function importForm() {
  const picker = h("input", { type: "file", accept: ".json,application/json", required: true });
  const note = h("p", {}, "The file may come from Leveret or RabbitMQ. All of it takes effect, or none.");
  return form(
    [note, scope(), field("File", picker)],
    h("button", { class: "primary" }, "Import"),
    async ({ vhost }) => {
      const [file] = picker.files ?? [];
      ask({
        title: `Import ${file.name}${vhost && ` into ${vhost}`}?`,
        content: h("p", {}, "Users, permissions and policies of the same names are replaced. Nothing is deleted."),
        verb: "Import",
        danger: true,
        run: () => request("POST", targetOf(vhost), { body: file }).then(() => `Imported ${file.name}.`),
      });
    },
  );
}

export function definitionsView() {
  return [
    heading("Definitions", {
      below: muted("Users, vhosts, policies, queues, exchanges and bindings, without messages."),
    }),
    columns(card("Export", exportForm()), card("Import", importForm())),
  ];
}
