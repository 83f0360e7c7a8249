// Plays a list of storage operations. _steps.py is the same for `Actor`, and describes them.
const FAR = 4_000_000_000;
class Undo extends Error {}

function gist(error) {
  const text = error.message.split(/: SQLITE_| at offset /)[0];
  return `error: ${/not authorized|prohibited|authorization/.test(text) ? "not authorized" : text}`;
}

function block(storage, steps, seen, throws) {
  try {
    storage.transactionSync(() => {
      for (const each of steps) step(storage, each, seen);
      if (throws) throw new Undo();
    });
  } catch (error) {
    if (!(error instanceof Undo)) throw error;
  }
}

function step(storage, given, seen) {
  const [verb, ...rest] = typeof given === "string" ? ["sql", given] : given;
  if (verb === "keep" || verb === "undo") block(storage, rest, seen, verb === "undo");
  else if (verb === "put") storage.kv.put(...rest);
  else if (verb === "get") seen.push(storage.kv.get(...rest));
  else if (verb === "delete") seen.push(storage.kv.delete(...rest));
  else if (verb === "list") seen.push([...storage.kv.list(...rest)]);
  else if (verb === "set_alarm") storage.setAlarm((FAR + rest[0]) * 1000);
  else if (verb === "delete_alarm") storage.deleteAlarm();
  else {
    try {
      const cursor = storage.sql.exec(...rest);
      const rows = [...cursor.raw()];
      if (verb === "columns") seen.push(cursor.columnNames);
      else if (verb === "written") seen.push(cursor.rowsWritten);
      else if (verb === "read") seen.push(cursor.rowsRead);
      else if (verb === "sql" && rows.length > 0) seen.push(rows);
    } catch (error) {
      seen.push(gist(error));
    }
  }
}

async function event({ storage }, steps, seen) {
  for (const each of steps) {
    if (each[0] === "sync") await storage.sync();
    else if (each[0] === "delete_all") await storage.deleteAll();
    else if (each[0] === "get_alarm") {
      const alarm = await storage.getAlarm();
      seen.push(alarm === null ? null : alarm / 1000 - FAR);
    } else step(storage, each, seen);
  }
}

export async function play(t) {
  const all = [];
  for (const steps of t.input) {
    const seen = [];
    try {
      await t.inside((ctx) => event(ctx, steps, seen));
      all.push(seen);
    } catch {
      all.push("reset");
    }
  }
  return all;
}
