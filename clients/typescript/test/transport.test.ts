import assert from "node:assert/strict";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { createServer, type AddressInfo } from "node:net";
import { join } from "node:path";
import { test, type TestContext } from "node:test";
import { promisify } from "node:util";

import * as grpc from "@grpc/grpc-js";

import { TriadServiceService as service } from "../src/generated/triad/v1/service.js";
import { Status, TriadClient, type TlsOptions } from "../src/index.js";
import { check, collect, DECLINED, named } from "./cases.js";
import { connect, FOLDER, Server, until } from "./server.js";

const path = (name: string) => join(FOLDER, name);
const pem = (name: string) => readFileSync(path(name));
const TLS = ["--tls-cert", path("server.pem"), "--tls-key", path("server.key")];

async function answers(t: TestContext, target: string, tls?: TlsOptions) {
  check(named("declined"), await connect(t, target, { tls }).explain(DECLINED));
}

async function refuses(t: TestContext, target: string, ...settings: (TlsOptions | undefined)[]) {
  const refused = { name: "TriadError", code: Status.UNAVAILABLE };
  await Promise.all(settings.map((tls) => assert.rejects(answers(t, target, tls), refused)));
}

test("a Unix socket", async (t) => {
  const target = `unix://${path("triad.sock")}`;
  await Server.start("--listen", target);
  await answers(t, target);
});

test("local calls bypass the environment's proxy", async (t) => {
  const socket = `unix://${path("unproxied.sock")}`;
  const [{ address }] = await Promise.all([Server.start(), Server.start("--listen", socket)]);
  let proxied = 0;
  const proxy = createServer((connection) => {
    proxied++;
    connection.destroy();
  });
  await once(proxy.listen(0, "127.0.0.1"), "listening");
  const url = `http://127.0.0.1:${(proxy.address() as AddressInfo).port}`;
  const environment = process.env;
  const proxies = { grpc_proxy: url, https_proxy: url, http_proxy: url };
  process.env = { ...environment, ...proxies, no_proxy: "", no_grpc_proxy: "" };
  t.after(() => {
    process.env = environment;
    proxy.close();
  });

  const byName = address.replace("127.0.0.1", "localhost");
  for (const target of [address, byName, `ipv4:${address}`, socket]) await answers(t, target);
  assert.equal(proxied, 0);

  // A plain channel does go to the proxy, so the variables were in force.
  const plain = new grpc.Channel(address, grpc.credentials.createInsecure(), {});
  plain.getConnectivityState(true);
  await until(() => proxied > 0);
  plain.close();
});

test("TLS checks the server's authority and name", async (t) => {
  const { address } = await Server.start(...TLS);
  const ca = pem("ca.pem");
  await answers(t, address, { ca });
  await answers(t, `ipv4:${address}`, { ca, serverName: "localhost" });
  const misnamed = { ca, serverName: "other.example" };
  await refuses(t, address, undefined, {}, { ca: pem("other-ca.pem") }, misnamed);
});

test("mutual TLS needs the client's certificate", async (t) => {
  const { address } = await Server.start(...TLS, "--tls-client-ca", path("ca.pem"));
  const tls = { ca: pem("ca.pem"), serverName: "localhost" };
  await answers(t, address, { ...tls, cert: pem("client.pem"), key: pem("client.key") });
  await refuses(t, address, tls);
});

test("replicas share the calls, and one's calls are retried on another when it dies", async (t) => {
  const replicas = await Promise.all([Server.start(), Server.start()]);
  const [doomed, survivor] = replicas;
  const client = connect(t, `ipv4:${doomed.address},${survivor.address}`);
  const explain = (requestId: string) => client.explain({ ...DECLINED, requestId });
  const counts = (id: string) => replicas.map((replica) => replica.logged(`"${id}"`).length);
  await until(async () => (await explain("warm"), counts("warm").every(Boolean)));

  for (let call = 0; call < 20; call++) await explain("shared");
  await until(() => counts("shared").reduce((a, b) => a + b) === 20);
  assert.deepEqual(counts("shared"), [10, 10]);

  // Each batch is past the 1 MB beyond which grpc-js, left alone, retries nothing.
  const applicants = [{ debt: 0.5, année: 1000, 職業: "café", notes: "x".repeat(2_000_000) }];
  const batch = () => client.explainBatch({ model: "loans", requestId: "held", applicants });
  const [calls, batches] = await doomed.frozen(async () => {
    const held = Promise.all([
      Promise.all([explain("held"), explain("held")]),
      Promise.all([batch(), batch()]),
    ]);
    await until(() => survivor.logged('"held"').length >= 2);
    await doomed.stop("SIGKILL");
    return held;
  });
  for (const call of calls) check(named("declined"), call);
  for (const { results } of batches) assert.equal(results[0]?.explanation?.rawScore, 1.25);
  await until(() => survivor.logged('"held"').length === 4);
});

test("headers are sent, and a stream that is ended early is no success", async (t) => {
  // TRIAD's own server neither shows its headers nor leaves a request unanswered. A proxy might.
  const [proxy, seen] = [new grpc.Server(), [] as unknown[]];
  proxy.addService(service, {
    explainStream(call: grpc.ServerDuplexStream<unknown, unknown>) {
      seen.push(...call.metadata.get("tenant"));
      call.end();
    },
  });
  const bind = promisify(proxy.bindAsync.bind(proxy));
  const port = await bind("127.0.0.1:0", grpc.ServerCredentials.createInsecure());
  t.after(proxy.forceShutdown.bind(proxy));
  const client = connect(t, `127.0.0.1:${port}`);
  const stream = client.explainStream([DECLINED], { headers: { tenant: "north" } });
  await assert.rejects(collect(stream), { code: Status.UNAVAILABLE, message: /unanswered/ });
  assert.deepEqual(seen, ["north"]);
});

test("plaintext beyond this machine is refused before any connection", () => {
  for (const target of ["triad.invalid:1", "dns:///127.0.0.1.invalid", "ipv4:127.0.0.1:1,x:1"]) {
    assert.throws(() => new TriadClient(target), /allowPlaintext/);
  }
});
