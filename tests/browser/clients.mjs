// clients.mjs LIBRARY ENDPOINT URL [TOKEN HOST] fills in the form of test_verbs.py through a DevTools endpoint.
import { createRequire } from "node:module";

const [library, endpoint, url, token, host] = process.argv.slice(2);
const client = createRequire(`${process.env.SBX_TEST_SDK}/`)(library);
const headers = token ? { "X-Access-Token": token, Host: host } : {};
const browser = client.chromium
  ? await client.chromium.connectOverCDP(endpoint, { headers })
  : await client.connect({ browserWSEndpoint: endpoint, defaultViewport: null });
const [page] = client.chromium ? browser.contexts()[0].pages() : await browser.pages();
const before = await page.title();

await page.goto(url);
await page.type("input", library);
console.log(JSON.stringify({ before, picture: (await page.screenshot()).length }));
await (client.chromium ? browser.close() : browser.disconnect());
