export const EXIT = { done: 0, failed: 1, refused: 2, waiting: 3, detached: 130 } as const;

export const printJson = (value: unknown): void => console.log(JSON.stringify(value, null, 2));
