import { el } from "./dom.js";
import { icon } from "./icons.js";

/** The box to type in. `send(text)` says whether the text was taken. */
export function composer({ placeholder, send, stop }) {
  const input = el("textarea", {
    rows: 1,
    placeholder,
    dir: "auto",
    enterkeyhint: "send",
    "aria-label": "Message",
    oninput: fit,
    onkeydown(event) {
      // Enter also confirms a word in an input method, which Safari reports only as key 229.
      if (event.isComposing || event.keyCode === 229) return;
      if (event.key === "Enter" && !event.shiftKey) submit(event);
      if (event.key === "Escape" && !stopButton.hidden) stop();
    },
  });
  const button = (name, label, props) =>
    el("button", { class: "icon-button", title: label, "aria-label": label, ...props }, icon(name));
  const sendButton = button("send", "Send", { class: "icon-button primary", disabled: true });
  const stopButton = button("stop", "Stop", { type: "button", hidden: true, onclick: stop });
  const node = el("form", { class: "composer", onsubmit: submit }, input, stopButton, sendButton);

  function submit(event) {
    event.preventDefault();
    const typed = input.value;
    if (typed.trim()) {
      input.value = ""; // First, since a message that fails at once is restored during `send`.
      if (!send(typed.trim())) input.value = typed;
    }
    fit();
    input.focus();
  }

  function fit() {
    sendButton.disabled = input.disabled || !input.value.trim();
    if (CSS.supports("field-sizing", "content")) return;
    input.style.height = "auto";
    input.style.height = `${input.scrollHeight}px`;
  }

  return {
    node,
    focus: () => input.focus(),
    /** Gives back text that could not be sent. */
    restore(text) {
      input.value = [text, input.value].filter(Boolean).join("\n\n");
      fit();
    },
    show({ canStop, isClosed }) {
      if (!canStop && document.activeElement === stopButton) input.focus();
      stopButton.hidden = !canStop;
      input.disabled = isClosed;
      sendButton.disabled = isClosed || !input.value.trim();
    },
  };
}
