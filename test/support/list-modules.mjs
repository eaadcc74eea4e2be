// Loaded through --import. It names in the file TEST_MODULES each module that the program imports.
import { register } from 'node:module';

const hook = `import { appendFileSync } from 'node:fs';
  export function load(url, context, next) {
    appendFileSync(process.env.TEST_MODULES, url + '\\n');
    return next(url, context);
  }`;
register(`data:text/javascript,${encodeURIComponent(hook)}`);
