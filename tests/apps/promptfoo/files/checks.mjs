export const short = async (output) => output.length < 5;
export const byMetric = (scores) => ({ pass: scores.m > 0, score: scores.m / 4, reason: "by m" });
