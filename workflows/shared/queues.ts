export const TASK_QUEUE = 'ggflow';

export const DATA_TASK_QUEUE = 'ggflow-data';
