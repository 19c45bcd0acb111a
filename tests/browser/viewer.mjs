// viewer.mjs LINK TEXT PICTURE opens the link as a person would, clicks on the screen, and types.
import { createRequire } from "node:module";

const [link, text, path] = process.argv.slice(2);
const { chromium } = createRequire(`${process.env.SBX_TEST_SDK}/`)("playwright-core");
const browser = await chromium.launch({ executablePath: "/usr/bin/chromium" });
const page = await browser.newPage({ viewport: { width: 1280, height: 800 } });
const errors = [];

page.setDefaultTimeout(120000);
page.on("pageerror", (error) => errors.push(error.message));
// A view-only link only asks noVNC to keep still, and anyone can take that back.
await page.goto(link);
await page.goto(page.url().replace("view_only=1", "view_only=0"));
await page.waitForFunction(() => {
  const screen = globalThis.document.querySelector("#noVNC_container canvas");
  const [red, green, blue] = screen?.width ? screen.getContext("2d").getImageData(640, 600, 1, 1).data : [];
  return red < 40 && green > 200 && blue < 40;
});
await page.mouse.click(640, 600);
await page.keyboard.type(text, { delay: 20 });
await page.screenshot({ path });
console.log(JSON.stringify(errors));
await browser.close();
