// Loaded into npm, which runs the `prepare` script of a dependency from git despite --ignore-scripts.
const processes = require("node:child_process");

for (const name of ["spawn", "spawnSync", "exec", "execSync", "execFile", "execFileSync", "fork"]) {
  processes[name] = () => {
    const error = new Error("a package would have to be built, and no package's code runs outside a sandbox");
    throw Object.assign(error, { code: "ENOBUILD" });
  };
}
