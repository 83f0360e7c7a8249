// URLs below an agent's own. They keep its query, which may hold a token.

import { isTool, toMessages } from "./messages.js";

/** What the server sends in place of large media. */
const MEDIA_LINK = /^get-media\/[0-9a-f]{32}-[\w-]+$/;

export function urlBelow(httpUrl, path, query = {}) {
  const url = new URL(httpUrl);
  url.pathname = `${url.pathname.replace(/\/$/, "")}/${path}`;
  url.search = [url.search, String(new URLSearchParams(query))].filter(Boolean).join("&");
  return url.href;
}

/** Reads a list of messages, and makes their links to media usable as they are. */
export function withFullLinks(value, httpUrl) {
  function resolved(item) {
    if (typeof item === "string") return MEDIA_LINK.test(item) ? urlBelow(httpUrl, item) : item;
    if (item === null || typeof item !== "object") return item;
    if (Array.isArray(item)) return item.map(resolved);
    return Object.fromEntries(Object.entries(item).map(([key, each]) => [key, resolved(each)]));
  }
  function linked(part) {
    const field = isTool(part) ? "output" : "url";
    return field in part ? { ...part, [field]: resolved(part[field]) } : part;
  }
  return toMessages(value).map((message) => ({ ...message, parts: message.parts.map(linked) }));
}

/** Whether fetching `url` asks this agent for its media, and nobody else for anything. */
export function isOwnMedia(url, httpUrl) {
  if (!URL.canParse(url)) return false;
  const [given, own] = [new URL(url), new URL(urlBelow(httpUrl, ""))];
  const isBelow = given.origin === own.origin && given.pathname.startsWith(own.pathname);
  return isBelow && MEDIA_LINK.test(given.pathname.slice(own.pathname.length));
}
