// Optional fields that the schemas of several inputs share.
import { z } from 'zod';

export const flag = z.boolean().optional();

export const whole = (least: number, most: number) => z.number().int().min(least).max(most).optional();
