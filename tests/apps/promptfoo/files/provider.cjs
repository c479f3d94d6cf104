module.exports = class {
  constructor(options) { this.config = options.config ?? {}; this.given = options.id; }
  id() { return this.given; }
  async callEmbeddingApi(text) { return { embedding: [..."aeiou"].map((one) => text.split(one).length - 1) }; }
  async callApi(prompt, context) { return { output: prompt + this.config.suffix + context.vars.n }; }
};
