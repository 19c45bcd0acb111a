import { createRequire } from "node:module";

const require = createRequire(`${process.env.SBX_TEST_SDK}/`);
const globals = require("globals");

export default [
  require("@eslint/js").configs.recommended,
  { files: ["tests/**"], languageOptions: { globals: globals.node } },
  { files: ["bin/**/*.js"], languageOptions: { globals: globals.browser, sourceType: "script" } },
];
