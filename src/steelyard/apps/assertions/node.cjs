// Answers each line of JSON with one. The mark tells an answer from anything else that reaches standard output.
const { pathToFileURL } = require("node:url");
const write = process.stdout.write.bind(process.stdout);
process.stdout.write = process.stderr.write.bind(process.stderr);
process.mainModule ??= { require };
process.on("unhandledRejection", () => {});
const loaded = new Map();
// As in promptfoo, TypeScript may use `export` whatever its package.json says.
require("node:module").registerHooks?.({
  load(url, context, next) {
    const isModule = /^file:.*\.ts(\?|$)/.test(url) && /^export\b/m.test(require("node:fs").readFileSync(new URL(url)));
    return next(url, isModule ? { ...context, format: "module-typescript" } : context);
  },
});

async function load({ names, body, file, name, version, construct, method }) {
  if (!file) return new Function(...names, "process", body);
  delete require.cache[file];
  const module = await import(`${pathToFileURL(file)}?${version}`);
  const main = module.default?.default ?? module.default;
  const found = name ? (module[name] ?? main?.[name]) : main;
  if (found === undefined) throw new Error(`it does not export ${name || "a default"}`);
  if (!construct) return typeof found === "function" ? found : () => found;
  const provider = new found(construct);
  return (...values) => provider[method](...values);
}

async function answer({ code, values }) {
  const key = JSON.stringify(code);
  try {
    if (!loaded.has(key)) loaded.set(key, await load(code));
  } catch (error) {
    return JSON.stringify({ broken: String(error).split("\n")[0] });
  }
  try {
    const value = values && (await loaded.get(key)(...values, ...(code.file ? [] : [process])));
    return JSON.stringify({ value, nan: Number.isNaN(value) });
  } catch (error) {
    return JSON.stringify({ error: String(error) });
  }
}

require("node:readline")
  .createInterface({ input: process.stdin })
  .on("line", async (line) => write(`\n\x1e${await answer(JSON.parse(line))}\n`))
  .on("close", () => process.exit());
