// The chat component. It draws at most once a frame, and only what has changed.

import { isWorking } from "./chat.js";
import { composer } from "./composer.js";
import { el, setChildren } from "./dom.js";
import { earlierMessages } from "./earlier.js";
import { ExchangeView, exchangesOf } from "./exchange-view.js";
import { textOf } from "./messages.js";
import { errorNotice, statusLine } from "./notices.js";
import { scroller } from "./scroller.js";

export function mountChat(element, chat, options = {}) {
  const { renderers = {}, suggestions = [], placeholder = "Send a message", empty, versions } = options;
  const log = el("div", { class: "chat-log", role: "log", "aria-label": "Conversation" });
  log.ariaLive = "off";
  log.tabIndex = -1;
  const earlier = earlierMessages(chat, log, () => drawSoon());
  const welcome = welcomeScreen(empty, suggestions, (text) => send(text) && input.focus());
  const status = statusLine(chat);
  const notice = errorNotice();
  const column = [welcome, earlier.node, log, notice.node, status.node];
  const scroll = scroller(el("div", { class: "chat-column" }, column), earlier.approach);
  const input = composer({ placeholder, send, stop: () => chat.stop() });
  const root = el("div", { class: "chat" }, scroll.node, el("div", { class: "chat-footer" }, input.node));
  let views = new Map();
  let frame = null;
  let restored = null;
  let sendError = null;

  function send(text) {
    try {
      chat.send(text);
      sendError = null;
    } catch (error) {
      sendError = error;
    }
    draw();
    scroll.follow();
    return !sendError;
  }

  function draw() {
    cancelAnimationFrame(frame);
    frame = null;
    const focused = root.querySelector(":focus-visible");
    const { messages, historyStatus, error } = chat;
    const isClosed = chat.connection.status === "closed";
    const canRegenerate = !isClosed && historyStatus === "loaded" && !isWorking(chat);
    const hasPrompt = messages.some((message) => message.role === "user");
    const canRetry = Boolean(canRegenerate && hasPrompt && error && !error.unsent);
    scroll.keepPlace((isAtEnd) =>
      drawExchanges(exchangesOf(earlier.choose(messages, isAtEnd)), canRegenerate && !canRetry),
    );
    root.dataset.status = chat.status;
    root.dataset.history = historyStatus;
    welcome.hidden = messages.length > 0 || historyStatus !== "loaded";
    status.show(messages);
    const runsATool = chat.status === "awaiting_tool" && !chat.pendingCalls.length;
    input.show({ canStop: isWorking(chat) || runsATool, isClosed });

    if (error?.unsent && error !== restored) input.restore(textOf((restored = error).unsent));
    if (sendError) notice.show(sendError);
    else if (error) notice.show(error, canRetry && (() => chat.regenerate()));
    else notice.show(chat.historyError, !isClosed && (() => chat.reloadHistory()));
    // Or the keyboard would start again from the top of the page.
    if (focused && !focused.isConnected) input.focus();
  }

  function drawExchanges(exchanges, canRegenerate) {
    const isKnown = chat.historyStatus === "loaded" && chat.connection.status === "connected";
    const isUnderWay = isWorking(chat) || chat.status === "awaiting_tool";
    // A prompt may be queued behind the reply that is being streamed.
    const answered = exchanges.findLast((exchange) => exchange.replies.length);
    const active = chat.status === "streaming" ? answered : exchanges.at(-1);
    const pendingIds = chat.pendingCalls.map((call) => call.id);
    const old = views;
    views = new Map();
    for (const exchange of exchanges) {
      const isActive = isUnderWay && exchange === active;
      const view = old.get(exchange.key) ?? new ExchangeView(chat, renderers, versions);
      view.show(exchange, {
        isActive,
        isSettled: isKnown && !isActive,
        canRegenerate: canRegenerate && exchange === exchanges.at(-1),
        pendingIds: isActive ? pendingIds : [],
      });
      views.set(exchange.key, view);
    }
    setChildren(log, [...views.values()].map((view) => view.node));
  }

  const drawSoon = () => (frame ??= requestAnimationFrame(draw));
  const subscriptions = [chat.on("change", drawSoon), chat.connection.on("status", drawSoon)];
  element.replaceChildren(root);
  draw();

  return {
    focus: input.focus,
    destroy() {
      for (const unsubscribe of subscriptions) unsubscribe();
      cancelAnimationFrame(frame);
      scroll.destroy();
      root.remove();
    },
  };
}

function welcomeScreen(empty, suggestions, send) {
  const button = (text) => el("button", { type: "button", onclick: () => send(text) }, text);
  const props = { class: "suggestions", role: "group", "aria-label": "Suggestions" };
  return el(
    "div",
    { class: "chat-welcome" },
    empty ?? el("h2", null, "How can I help?"),
    suggestions.length > 0 && el("div", props, suggestions.map(button)),
  );
}
