export const short = async (output) => output.length < 5;
