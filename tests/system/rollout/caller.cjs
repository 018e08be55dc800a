// Calls the standalone Service five times a second, for at most ten minutes, and prints each outcome.
const { readFileSync } = require("node:fs");
const { setTimeout } = require("node:timers/promises");
const { TriadClient } = require("./typescript");

async function main() {
  const [ca, cert, key] = ["ca.crt", "client.crt", "client.key"].map((name) => readFileSync(name));
  const client = new TriadClient("dns:///triad:50051", { tls: { ca, cert, key } });
  for (const end = Date.now() + 600_000; Date.now() < end; await setTimeout(200)) {
    try {
      await client.explain({ features: { debt: 1, année: 0, 職業: "office" } });
      console.log("answered");
    } catch (error) {
      console.log(`lost: ${error}`);
    }
  }
  await client.close();
}

main();
