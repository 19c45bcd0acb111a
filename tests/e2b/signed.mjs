// signed.mjs PAGE UPLOAD DOWNLOAD writes and reads a file from a page of another origin, and then follows its link.
import { createRequire } from "node:module";

const [origin, upload, download] = process.argv.slice(2);
const { chromium } = createRequire(`${process.env.SBX_TEST_SDK}/`)("playwright-core");
const browser = await chromium.launch({ executablePath: "/usr/bin/chromium" });
const page = await browser.newPage();

await page.goto(origin);
const seen = await page.evaluate(
  async ([upload, download]) => {
    const headers = { "Content-Type": "application/octet-stream" };
    const written = await fetch(upload, { method: "POST", headers, body: "<script>alert(1)</script>" });
    const part = await fetch(download, { headers: { Range: "bytes=-9" } });
    const forged = await fetch(download + "x");
    return [written.status, await part.text(), part.headers.get("Content-Range"), forged.status];
  },
  [upload, download],
);
const [saved] = await Promise.all([
  page.waitForEvent("download"),
  page.evaluate((link) => void (globalThis.location = link), download),
]);
console.log(JSON.stringify([...seen, saved.suggestedFilename(), page.url()]));
await browser.close();
