// Fetches the pages that a chat's mirror wants, one at a time.

import { ChatError } from "./errors.js";
import { CONFLICT, hasChanged, loadPage } from "./history.js";

const MAX_TRIES = 5;
/** Time for the frames to arrive that tell of a change which a page has run into. */
const RETRY_MS = 250;

export class PageLoads {
  #httpUrl;
  #mode;
  #state;
  #deliver;
  #isLoading = false;
  #tries = 0;

  /** `deliver` gets a page or a `ChatError`, or null if only `match` is due again. */
  constructor(httpUrl, mode, state, deliver) {
    this.#httpUrl = httpUrl;
    this.#mode = mode;
    this.#state = state;
    this.#deliver = deliver;
  }

  async match() {
    const state = this.#state;
    if (this.#isLoading || !state.wantsPage) return;
    this.#isLoading = true;
    const wanted = state.mirror.nextPage;
    let result = await loadPage(this.#httpUrl, this.#mode, wanted);
    if (!state.mirror.isNext(wanted)) result = hasChanged();
    const isOutdated = result instanceof ChatError && result.status === CONFLICT;
    if (isOutdated && ++this.#tries < MAX_TRIES) {
      await new Promise((resolve) => setTimeout(resolve, RETRY_MS));
      result = null;
    } else {
      this.#tries = 0;
    }
    this.#isLoading = false;
    this.#deliver(state.wantsPage ? result : null);
  }
}
