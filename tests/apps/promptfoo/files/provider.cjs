module.exports = class {
  constructor(options) { this.config = options.config ?? {}; this.given = options.id; }
  id() { return this.given; }
  async callApi(prompt, context) { return { output: prompt + this.config.suffix + context.vars.n }; }
};
