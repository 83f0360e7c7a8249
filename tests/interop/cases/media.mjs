// The hook posts its whole transcript with each request, so it must come to hold links and not photos.
import { randomBytes } from "node:crypto";

const PHOTOS = 12;
const PHOTO_BYTES = 2_250_000; // Twelve of them in base64 are more than one frame may carry.
const FRAME_BYTES = 32 * 2 ** 20;

const fileOf = (bytes) => ({ type: "file", mediaType: "image/png", url: `data:image/png;base64,${bytes.toString("base64")}` });
const urlsIn = (tab) => tab.chat.messages.flatMap(({ parts }) => parts.filter((part) => part.url).map((part) => part.url));
const download = async (url) => Buffer.from(await (await fetch(url)).arrayBuffer());

async function sendsPhotos({ assert, eventually, within }, chat, count, size) {
  const tab = await chat.tab({ agent: { query: { token: "t" } } });
  // A late answer to its first probe would make the hook call itself ready in the middle of a turn.
  await tab.wire.frame("cf_agent_stream_resume_none");
  const photos = Array.from({ length: count }, () => randomBytes(size));
  for (const [index, photo] of photos.entries()) {
    chat.model.reply(`Nice ${index}.`);
    await within("the reply to a photo", tab.chat.sendMessage({ text: "Look.", files: [fileOf(photo)] }));
    await eventually(() => assert.deepEqual([tab.lines.at(-1), tab.busy], [`assistant: Nice ${index}.`, false]));
  }
  await tab.settles(...photos.flatMap((_, index) => ["user: Look.", `assistant: Nice ${index}.`]));
  await eventually(() => assert.deepEqual(urlsIn(tab).map((url) => /^http.*\?token=t$/.test(url)), photos.map(() => true)));
  for (const [index, url] of urlsIn(tab).entries()) assert.ok(photos[index].equals(await download(url)));
  assert.equal((await chat.history()).length, 2 * count);
  return tab;
}

export default {
  async "twelve photos are sent from one tab that never reloads"(kit) {
    await sendsPhotos(kit, kit.agent("Chat"), PHOTOS, PHOTO_BYTES);
  },

  async "a Think tab's photos become links, which the model is never sent"(kit) {
    const chat = kit.agent("Assistant");
    await sendsPhotos(kit, chat, 2, 100_000);
    kit.assert.doesNotMatch(JSON.stringify(await chat.model.request(2)), /get-media/);
  },

  async "a sub-agent's links lead through its parent"(kit) {
    await sendsPhotos(kit, await kit.agent("Directory").spawn("Chat", "a b/c"), 1, 100_000);
  },

  async "a message that no frame can carry fails with the reason, and the next one is answered"(kit) {
    const chat = kit.agent("Chat");
    const tab = await chat.tab();
    tab.send("x".repeat(FRAME_BYTES));
    await kit.eventually(() => kit.assert.match(tab.chat.error?.message ?? "", /too large.*33554432 bytes/));
    await tab.settles();
    chat.model.reply("Hello.");
    await tab.turn("Hi");
    await tab.settles("user: Hi", "assistant: Hello.");
  },
};
