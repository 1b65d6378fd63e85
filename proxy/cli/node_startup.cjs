// Makes `fetch`, and the global agents of `http` and `https`, obey the proxy variables on a Node that does not know
// NODE_USE_ENV_PROXY, and has a client with CAs of its own trust the proxy's too. `outrigger exec` and `outrigger env`
// name a copy in NODE_OPTIONS. Any Node may run it, so it keeps to old syntax.
"use strict";

const DISPATCHER = Symbol.for("undici.globalDispatcher.1");

function variable(name) {
  return process.env[name] || process.env[name.toUpperCase()] || "";
}

function bare(host) {
  return host.replace(/^\[|\]$/g, "").toLowerCase();
}

function isInNetwork(host, network, bits) {
  const net = require("net");
  if (!net.BlockList || !net.isIP(host) || net.isIP(host) !== net.isIP(network)) return false;
  if (!(bits <= (net.isIPv4(host) ? 32 : 128))) return false;
  const list = new net.BlockList();
  list.addSubnet(network, bits, `ipv${net.isIP(host)}`);
  return list.check(host, `ipv${net.isIP(host)}`);
}

function isExempt(host, port) {
  return variable("no_proxy").split(/[\s,;]+/).some((entry) => {
    const network = /^(.*)\/(\d+)$/.exec(entry);
    if (network) return isInNetwork(host, bare(network[1]), Number(network[2]));
    const withPort = /^(\[.*\]|[^:]*):(\d+)$/.exec(entry);
    if (withPort && Number(withPort[2]) !== port) return false;
    const name = bare(withPort ? withPort[1] : entry).replace(/^\*?\./, "");
    return name === "*" || (name !== "" && `.${host}`.endsWith(`.${name}`));
  });
}

// The way to this host and port, or null for the direct one.
function routeTo(scheme, host, port) {
  const proxy = /^http:\/\/(?:([^/]*)@)?([^@/]+):(\d+)\/?$/.exec(variable(`${scheme}_proxy`));
  if (!proxy) return null;
  const route = { host: bare(host), port: Number(port), via: { host: bare(proxy[2]), port: Number(proxy[3]) } };
  route.login = proxy[1] && `Basic ${Buffer.from(require("querystring").unescape(proxy[1])).toString("base64")}`;
  const isTheProxy = route.host === route.via.host && route.port === route.via.port; // as when axios calls it
  return isTheProxy || isExempt(route.host, route.port) ? null : route;
}

function tunnel(route, done) {
  const path = `${route.host.includes(":") ? `[${route.host}]` : route.host}:${route.port}`;
  const createConnection = () => require("net").connect(route.via).setNoDelay(true);
  const headers = route.login ? { host: path, "proxy-authorization": route.login } : { host: path };
  const request = require("http").request({ method: "CONNECT", path, headers, createConnection });
  request.once("error", done).once("connect", (reply, socket) => {
    if (reply.statusCode === 200) return done(null, socket);
    socket.destroy();
    const error = new Error(`the proxy answered ${reply.statusCode} to CONNECT ${path}`);
    done(Object.assign(error, { code: "ERR_PROXY_TUNNEL" }));
  });
  request.end();
}

function patchAgent(scheme) {
  const agent = require(scheme).globalAgent;
  agent.createConnection = function (options, done) {
    const connect = Object.getPrototypeOf(this).createConnection;
    const choosesItsOwnWay = options.socketPath || options.socket || options.lookup || options.localAddress;
    const route = done && !choosesItsOwnWay && routeTo(scheme, options.host || "localhost", options.port);
    if (!route) return connect.apply(this, arguments);
    tunnel(route, (error, socket) => {
      if (error) return done(error);
      try {
        if (scheme === "https") socket = connect.call(this, Object.assign({}, options, { socket }));
      } catch (fault) { // as from a bad client key
        socket.destroy();
        return done(fault);
      }
      if (options.timeout) socket.setTimeout(options.timeout);
      done(null, socket);
    });
  };
}

function connectorFor(route, isSecure) {
  return (options, done) => tunnel(route, (error, socket) => {
    if (error || !isSecure) return done(error, socket);
    const servername = require("net").isIP(route.host) ? undefined : route.host;
    const secure = require("tls").connect({ socket, servername, host: route.host, ALPNProtocols: ["http/1.1"] });
    secure.once("error", done).once("secureConnect", () => done(null, secure.removeListener("error", done)));
  });
}

function patchFetch() {
  // Naming Response loads the library behind `fetch`, whose Agent is reachable only through its default one.
  const Agent = typeof Response === "function" && global[DISPATCHER] && global[DISPATCHER].constructor;
  if (!Agent || !/^_?Agent$/.test(Agent.name)) return;
  const factory = (origin) => {
    const url = new URL(origin);
    const isSecure = url.protocol === "https:";
    const route = routeTo(isSecure ? "https" : "http", url.hostname, url.port || (isSecure ? 443 : 80));
    return new Agent(route ? { connect: connectorFor(route, isSecure) } : {});
  };
  global[DISPATCHER] = new Agent({ factory });
}

// A `ca` option, such as npm makes of its `cafile`, takes the place of NODE_EXTRA_CA_CERTS. Servers are left alone.
function patchOwnCas(file) {
  const tls = require("tls");
  const connect = tls.connect;
  let ours;
  function withOurs(options) {
    if (!options || !options.ca) return options;
    try {
      ours = ours || require("fs").readFileSync(file, "latin1");
    } catch (unreadable) { // its tunnelled calls still work
      return options;
    }
    return Object.assign({}, options, { ca: [].concat(options.ca, ours) });
  }
  tls.connect = function () {
    return connect.apply(this, Array.from(arguments, withOurs));
  };
}

const isNode = !process.versions.deno && !process.versions.bun;
if (isNode && process.env.OUTRIGGER_CA_FILE) patchOwnCas(process.env.OUTRIGGER_CA_FILE);

const flags = process.allowedNodeEnvironmentFlags;
const needsHelp = isNode && !(flags && flags.has("--use-env-proxy"));
if (needsHelp && process.env.NODE_USE_ENV_PROXY === "1") {
  patchAgent("http");
  patchAgent("https");
  patchFetch();
}
