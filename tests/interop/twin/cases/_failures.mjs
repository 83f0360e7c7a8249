const FLAGS = { durableObjectReset: "reset", retryable: "retryable", overloaded: "overloaded" };

/** The call's result, or else its error's message and flags, as "message (reset)". */
export async function failure(call) {
  try {
    return { returned: await call };
  } catch (error) {
    const flags = Object.entries(FLAGS).filter(([flag]) => error[flag]);
    return error.message + flags.map(([, word]) => ` (${word})`).join("");
  }
}
