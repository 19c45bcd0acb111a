// action.mjs ENDPOINT text|click is what one further action costs with Playwright.
import { createRequire } from "node:module";

const { chromium } = createRequire(`${process.env.SBX_TEST_SDK}/`)("playwright-core");
const browser = await chromium.connectOverCDP(process.argv[2]);
const [page] = browser.contexts()[0].pages();

console.log(await (process.argv[3] === "click" ? page.click("button") : page.innerText("h1")));
await browser.close();
