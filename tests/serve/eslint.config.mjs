import { createRequire } from "node:module";

const require = createRequire(`${process.env.SBX_TEST_SDK}/`);

export default [require("@eslint/js").configs.recommended, { languageOptions: { globals: require("globals").node } }];
