module.exports = (output) => output === "fine";
