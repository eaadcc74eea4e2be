/**
 * Makes callers who ask the same at about the same time share one answer. A good answer is kept for `keepMs`,
 * and a failure not at all.
 */
export function singleFlight<Answer>(keepMs = 0): (key: string, work: () => Promise<Answer>) => Promise<Answer> {
  const answers = new Map<string, Promise<Answer>>();
  return (key, work) => {
    let answer = answers.get(key);
    if (!answer) {
      const forget = (): void => void answers.delete(key);
      answer = work();
      answers.set(key, answer);
      answer.then(() => (keepMs > 0 ? setTimeout(forget, keepMs).unref() : forget()), forget);
    }
    return answer;
  };
}
