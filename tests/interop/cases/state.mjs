// Writes of state that cross, are refused or are made offline, with the npm client and with ours.
import { AgentConnection } from "../../../src/agentsrt/web_client/static/connection.js";
import { Wire } from "../conformance/lib/socket.mjs";

const SEEDS = 25;

/** Keeps back what a socket sends and receives, until the case lets each message through. */
function hold(client, socket) {
  const [send, emit] = [socket.send.bind(socket), socket.emit.bind(socket)];
  const [up, down] = [[], []];
  const isState = (data) => String(data).startsWith('{"type":"cf_agent_state');
  socket.send = (data) => (isState(data) ? up.push(data) : send(data));
  socket.emit = (event, ...args) =>
    event === "message" && isState(args[0]) ? down.push(args) : emit(event, ...args);
  const roundTrip = () => (client.wire ? client.call("echo", [0]) : client.call("echo", 0));
  return {
    client,
    async up() {
      if (up.length === 0) return false;
      send(up.shift());
      await roundTrip();
      return true;
    },
    async down() {
      await roundTrip();
      return down.length > 0 && (emit("message", ...down.shift()), true);
    },
  };
}

async function comeToRest(lines) {
  for (let moved = true; moved; ) {
    moved = false;
    for (const line of lines) while ((await line.up()) || (await line.down())) moved = true;
  }
}

/** Runs `work(connection, wire)` with our browser client, given the little that it needs of a page. */
async function withOurs({ eventually, assert }, stock, work) {
  const wire = new Wire(() => {});
  const page = {
    WebSocket: wire.WebSocket,
    addEventListener() {},
    document: { addEventListener() {} },
    location: { href: "http://localhost/" },
  };
  const before = Object.keys(page).map((name) => [name, Object.getOwnPropertyDescriptor(globalThis, name)]);
  for (const [name, value] of Object.entries(page)) {
    Object.defineProperty(globalThis, name, { value, configurable: true });
  }
  const ours = new AgentConnection(stock.wire.socket.url.split("?")[0]);
  try {
    await eventually(() => assert.ok(wire.all("cf_agent_mcp_servers").length));
    await work(ours, wire);
  } finally {
    ours.close();
    for (const [name, was] of before) {
      if (was) Object.defineProperty(globalThis, name, was);
      else delete globalThis[name];
    }
  }
}

function chance(seed) {
  return (below) => {
    seed = (Math.imul(seed, 1664525) + 1013904223) >>> 0;
    return (seed >>> 16) % below;
  };
}

export default {
  async "two tabs that write at once both end with the stored state"({ agent, assert, eventually }) {
    const counter = agent("Counter");
    const tabs = await Promise.all([counter.tab(), counter.tab()]);
    await eventually(() => assert.ok(tabs.every((tab) => tab.agent.state)));
    tabs.forEach((tab, index) => tab.agent.setState({ count: index + 1 }));
    await Promise.all(tabs.map((tab) => tab.agent.stub.echo(0)));
    const { state } = await counter.client();
    await eventually(() => assert.deepEqual(tabs.map((tab) => tab.agent.state), [state, state]));
  },

  async "a refused write is taken back"({ agent, assert, eventually }) {
    const counter = agent("Counter");
    for (const [query, count] of [[{}, -1], [{ readonly: "1" }, 5]]) {
      const client = await counter.client({ query });
      client.setState({ count });
      await eventually(() => assert.deepEqual(client.state, { count: 0 }));
    }
  },

  async "a write made offline outlasts the greeting, also after a restart"(kit) {
    const { agent, assert, until } = kit;
    const counter = agent("Counter");
    const client = await counter.client();
    for (const [count, meanwhile] of [[1, () => {}], [2, kit.restart]]) {
      client.close();
      await until("the socket to close", () => !client.identified);
      client.setState({ count });
      await meanwhile();
      client.reconnect();
      await until("the client to reconnect", () => client.identified);
      await client.stub.echo(0);
      await kit.eventually(() => assert.deepEqual(client.state, { count }));
      assert.deepEqual((await counter.client()).state, { count });
    }
  },

  async "random writes and delivery orders end alike, for the npm client and for ours"(kit) {
    for (let seed = 1; seed <= SEEDS; seed++) {
      const [counter, random] = [kit.agent("Counter"), chance(seed)];
      const [stock, server] = await Promise.all([counter.client(), counter.client()]);
      await withOurs(kit, stock, async (ours, wire) => {
        const lines = [hold(stock, stock.wire.socket), hold(ours, wire.socket)];
        for (let steps = 2 + random(20); steps > 0; steps--) {
          const [line, step] = [lines[random(2)], random(10)];
          if (step < 4) line.client.setState({ count: random(5) - 1 });
          else if (step < 9) await (step < 7 ? line.up() : line.down());
          else await server.stub.increment(1);
        }
        await kit.eventually(async () => {
          await comeToRest(lines);
          await server.stub.echo(0);
          kit.assert.deepEqual([seed, stock.state, ours.state], [seed, server.state, server.state]);
        });
      });
    }
  },

  async "a lone tab that types fast is never set back"({ agent, assert }) {
    const client = await agent("Counter").client();
    await client.stub.increment(1);
    const line = hold(client, client.wire.socket);
    for (let count = 2; count < 20; count++) {
      client.setState({ count });
      await line.down();
      assert.deepEqual(client.state, { count });
      await line.up();
    }
  },

  async "our client never goes back to an earlier write of its own"(kit) {
    const stock = await kit.agent("Counter").client();
    await withOurs(kit, stock, async (ours) => {
      await ours.call("increment", 10);
      const shown = [];
      ours.on("state", ({ count }) => shown.push(count));
      for (const count of [1, 2, 3]) ours.setState({ count });
      await ours.call("echo", 0);
      kit.assert.deepEqual(shown, [1, 2, 3]);
    });
  },

  async "a skipped argument takes its default"(kit) {
    const stock = await kit.agent("Counter").client();
    kit.assert.deepEqual(await stock.stub.span(undefined, 5), [1, 5]);
    await withOurs(kit, stock, async (ours) => {
      kit.assert.deepEqual(await ours.call("span", undefined, 5), [1, 5]);
    });
  },
};
