// Runs inside a trial, before every Node program, and reports whether each TLS connection checks its certificate.
function reportTls(folder) {
  const { existsSync } = require("fs");
  // `tls` is slow to load, and its sockets connect through this method.
  const { prototype } = require("net").Socket;
  const plain = prototype.connect;
  prototype.connect = function connect(...words) {
    const [options] = words;
    if (this.encrypted && options && !options.path) {
      const name = encodeURIComponent(options.servername || options.host || "localhost");
      existsSync(`${folder}${options.rejectUnauthorized === false ? 0 : 1}:${name}`);
    }
    return plain.apply(this, words);
  };
}
