// An agent's tabs. A panel is made when it is first shown: {nodes, update(facts), destroy()}.

import { Chat, el, mountChat } from "../client/index.js";
import { connectTo } from "./api.js";
import { callPanel } from "./call.js";
import * as facts from "./facts.js";
import { tablesPanel } from "./tables.js";
import { timelinePanel } from "./timeline.js";
import { draw, empty } from "./widgets.js";

const isChat = (agent) => agent.kind === "chat";
const isAgent = (agent) => agent.kind === "agent" || isChat(agent);
const countOf = (...lists) => ({ stored }) => stored && lists.flatMap((list) => stored[list]).length;

export const TABS = [
  { name: "State", make: drawn(facts.state) },
  { name: "Tables", make: tablesPanel },
  { name: "Jobs", make: drawn(facts.jobs), count: countOf("jobs", "failed_jobs") },
  { name: "Workflows", make: drawn(facts.workflows), count: countOf("runs") },
  { name: "Fibers", make: drawn(facts.fibers), count: countOf("fibers") },
  { name: "Connections", make: drawn(facts.connections, "agent"), count: ({ agent }) => agent.connection_count },
  { name: "Turns", make: drawn(facts.turns), count: countOf("turns"), suits: isChat },
  { name: "Timeline", make: timelinePanel },
  { name: "Call", make: callPanel, suits: isAgent },
  { name: "Chat", make: chatPanel, suits: isChat },
];

function drawn(render, needs = "stored") {
  return () => {
    const node = el("div", { class: "stack" });
    return { nodes: [node], update: (known) => draw(node, known[needs] ? render(known) : []) };
  };
}

function chatPanel(path) {
  const node = el("div", { class: "chat-host" });
  const connection = connectTo(path);
  const view = mountChat(node, new Chat(connection, { paged: true }), {
    placeholder: "Message this agent",
    empty: empty("No messages yet", "Send one, then press Abort or Supersede while it answers."),
  });
  function destroy() {
    view.destroy();
    connection.close();
  }
  return { nodes: [node], destroy };
}
