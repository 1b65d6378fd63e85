// Fetches each URL with `https` and with `fetch`, and prints a JSON list of each body or error.
const https = require("https");
const { inspect } = require("util");

const byHttps = (url) =>
  new Promise((resolve, reject) => {
    https.get(url, async (reply) => resolve((await reply.toArray()).join(""))).on("error", reject);
  });
const byFetch = async (url) => (await fetch(url)).text();

(async () => {
  const outcomes = [];
  for (const url of process.argv.slice(2)) {
    for (const way of [byHttps, byFetch]) {
      outcomes.push(await way(url).catch((error) => `failed: ${inspect(error)}`));
    }
  }
  console.log(JSON.stringify(outcomes));
})();
