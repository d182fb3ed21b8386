// The state of one reviewer's session: the leased item, the undo history, and the calls that change them.
import { callGateway } from "./api.js";

const MAX_HISTORY_LENGTH = 50;
const INPUT_DELAY_MS = 400; // an item takes no answer for this long, so that a double press cannot label it unseen

export class ReviewSession {
  /** The displayed item: undefined while there is none, and null if the gateway has none to offer. */
  item;
  /** The labelled and skipped items, oldest first, as {item, answerIndex, modelAnswer}. A skip has only `item`. */
  history = [];
  labelCount = 0;
  /** {message, retry, answerIndex} if the last call failed. */
  failure;
  /** Why the last action had no effect, if a retry cannot help. */
  notice;
  #isBusy = false;
  #isClosed = false;
  #isItemNew = false;
  #inputTimer;
  /** Leased items that an undo displaced. They are displayed again before any new one. */
  #pendingItems = [];

  /** `scope` has the alias and question, and `key` is the caller key. `onChange` is called after each change of state. */
  constructor(scope, key, onChange) {
    Object.assign(this, { scope, key, onChange });
    this.#run(() => this.#advance());
  }

  get acceptsAnswer() {
    return Boolean(this.item) && !this.#isBusy && !this.#isItemNew;
  }

  label(answerIndex) {
    if (this.acceptsAnswer) this.#run(() => this.#complete("label", answerIndex));
  }

  skip() {
    if (this.acceptsAnswer) this.#run(() => this.#complete("skip"));
  }

  undo() {
    if (this.history.length) this.#run(() => this.#reopenLastItem());
  }

  /** Repeat the failed call, or look for an item again if there was none. */
  retry() {
    if (this.failure || this.item === null) this.#run(this.failure?.retry ?? (() => this.#advance()));
  }

  /** Release the leases, so that other reviewers need not wait for them to expire. */
  close() {
    this.#isClosed = true;
    for (const item of [this.item, ...this.#pendingItems]) if (item) this.#post("release", { token: item.token });
  }

  async #run(action) {
    if (this.#isBusy) return;
    this.#isBusy = true;
    this.failure = this.notice = undefined;
    await action();
    this.#isBusy = false;
    if (this.#isClosed) this.close();
    else this.onChange();
  }

  async #complete(action, answerIndex) {
    const { item } = this;
    const response = await this.#post(action, { token: item.token, ...(action === "label" && { answer: answerIndex }) });
    if (response.ok) {
      this.history = [...this.history, { item, answerIndex, modelAnswer: response.body.model_answer }].slice(-MAX_HISTORY_LENGTH);
      this.labelCount += action === "label";
    } else if (isLeaseLost(response)) {
      this.notice = `The ${action} was not saved. ${response.message}`;
    } else {
      this.failure = { message: `The ${action} was not saved. ${response.message}`, retry: () => this.#complete(action, answerIndex), answerIndex };
      return;
    }
    await this.#advance();
  }

  async #reopenLastItem() {
    const { item, modelAnswer } = this.history.at(-1);
    const response = await this.#post("undo", { token: item.token });
    if (!response.ok && !isLeaseLost(response)) {
      this.failure = { message: `The undo was not saved. ${response.message}`, retry: () => this.#reopenLastItem() };
      return;
    }
    this.history.pop();
    if (!response.ok) {
      this.notice = `The undo was not saved. ${response.message}`;
      return;
    }
    this.labelCount -= Boolean(modelAnswer);
    if (this.item) this.#pendingItems.push(this.item);
    this.#show(item);
  }

  async #advance() {
    if (this.#pendingItems.length) return this.#show(this.#pendingItems.pop());
    const response = await this.#post("next", this.scope);
    if (!response.ok) this.failure = { message: `The next decision could not be loaded. ${response.message}`, retry: () => this.#advance() };
    this.#show(response.body?.item);
  }

  #show(item) {
    this.item = item;
    this.#isItemNew = true;
    clearTimeout(this.#inputTimer);
    this.#inputTimer = setTimeout(() => {
      this.#isItemNew = false;
      if (!this.#isClosed) this.onChange();
    }, INPUT_DELAY_MS);
  }

  #post(action, parameters) {
    return callGateway(`/console/review/${action}?${new URLSearchParams(parameters)}`, undefined, { key: this.key, method: "POST", keepalive: true });
  }
}

const isLeaseLost = (response) => response.headers.get("x-probity-error") === "not_found";
