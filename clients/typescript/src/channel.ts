import { Client, credentials, type ChannelOptions } from "@grpc/grpc-js";

/** Certificates and keys are PEM contents, not paths. */
export interface TlsOptions {
  /** The authorities to trust. The default is Node's. */
  ca?: Buffer | undefined;
  /** The client's certificate chain, for mutual TLS. */
  cert?: Buffer | undefined;
  /** Its private key. */
  key?: Buffer | undefined;
  /** The name on the server's certificate, when that is not the target's host. */
  serverName?: string | undefined;
}

/** How to reach the servers. */
export interface ConnectionOptions {
  /** Without it the connection is plaintext, which suits loopback and Unix sockets. */
  tls?: TlsOptions | undefined;
  /** Allows plaintext to other hosts too, as when a service mesh encrypts. */
  allowPlaintext?: boolean | undefined;
  /** Options of grpc-js, which override this client's. */
  channelOptions?: ChannelOptions | undefined;
}

const MIB = 2 ** 20;

const SERVICE_CONFIG = {
  loadBalancingConfig: [{ round_robin: {} }],
  methodConfig: [
    {
      name: [{ service: "triad.v1.TriadService" }],
      retryPolicy: {
        maxAttempts: 5,
        initialBackoff: "0.1s",
        maxBackoff: "1s",
        backoffMultiplier: 2,
        retryableStatusCodes: ["UNAVAILABLE"],
      },
    },
  ],
};

const DEFAULTS: ChannelOptions = {
  "grpc.service_config": JSON.stringify(SERVICE_CONFIG),
  "grpc.service_config_disable_resolution": 1,
  "grpc.max_receive_message_length": 256 * MIB,
  // A request that outgrows the buffer is never retried, and a server takes 8 MiB by default.
  "grpc.per_rpc_retry_buffer_size": 8 * MIB,
  "grpc.retry_buffer_size": 64 * MIB,
  "grpc.keepalive_time_ms": 30_000,
  "grpc.keepalive_timeout_ms": 10_000,
  // gRPC's own backoff grows to two minutes, and a sidecar is back in seconds.
  "grpc.initial_reconnect_backoff_ms": 100,
  "grpc.max_reconnect_backoff_ms": 1000,
  // Applicants must not go to whichever proxy the environment names.
  "grpc.enable_http_proxy": 0,
  // The shared pool would keep the connections open after close().
  "grpc.use_local_subchannel_pool": 1,
};

const LOOPBACK = /^(localhost|127(\.\d+){3}|\[::1\])(:\d+)?$/;

function isLocal(target: string): boolean {
  const hosts = target.replace(/^(dns:\/\/\/|ipv[46]:)/, "").split(",");
  return target.startsWith("unix:") || hosts.every((host) => LOOPBACK.test(host));
}

export function openChannel(target: string, options: ConnectionOptions): Client {
  const { tls, allowPlaintext, channelOptions } = options;
  if (!tls && !allowPlaintext && !isLocal(target)) {
    throw new TypeError(`${target} is not on this machine: pass tls, or allowPlaintext`);
  }
  const security = tls
    ? credentials.createSsl(tls.ca, tls.key, tls.cert)
    : credentials.createInsecure();
  const name = tls?.serverName && {
    "grpc.ssl_target_name_override": tls.serverName,
    "grpc.default_authority": tls.serverName,
  };
  return new Client(target, security, { ...DEFAULTS, ...name, ...channelOptions });
}
