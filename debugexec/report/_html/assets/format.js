// Quantities as the text reports print them: see _model/units.py.

const MISSING = "–";
const optional = (value, show) => (value == null ? null : show(value));
const known = (value, show) => optional(value, show) ?? MISSING;

/** As toFixed, but an exact tie goes to the even digit, as in Python. */
function fixed(value, digits) {
  const tie = /^(.*[02468])\.?50{24}$/.exec(value.toFixed(digits + 25));
  return tie ? tie[1] : value.toFixed(digits);
}

const whole = (value) => fixed(value, 0).replace(/\B(?=(\d{3})+$)/g, ",");

function figure(value) {
  const size = Math.abs(value);
  if (size === 0) return "0";
  return size >= 99.95 ? whole(value) : fixed(value, size >= 9.995 ? 1 : size >= 0.9995 ? 2 : 3);
}

function timeUnit(microseconds) {
  const size = Math.abs(microseconds);
  return size >= 1e6 ? [1e6, "s"] : size >= 1e3 ? [1e3, "ms"] : [1, "µs"];
}

function byteUnit(bytes) {
  return bytes >= 1e9 ? [1e9, "GB"] : bytes >= 1e6 ? [1e6, "MB"] : bytes >= 1e3 ? [1e3, "kB"] : [1, "B"];
}

function duration(microseconds) {
  const [scale, unit] = timeUnit(microseconds);
  return `${figure(microseconds / scale)} ${unit}`;
}

function byteSize(bytes) {
  const [scale, unit] = byteUnit(bytes);
  return `${scale === 1 ? whole(bytes) : figure(bytes / scale)} ${unit}`;
}

const percent = (value) => `${fixed(value, 1)}%`;
const counted = (count, noun) => `${whole(count)} ${noun}${count === 1 ? "" : "s"}`;

/** A tensor's value or an error, which may be of any size, or "NaN" or "Infinity". */
function quantity(given, digits = 4) {
  const value = Number(given);
  if (!Number.isFinite(value)) return String(value).replace("Infinity", "Inf");
  const size = Math.abs(value);
  if (Number.isInteger(value) && size < 1e6) return whole(value);
  if (size >= 1e-3 && size < 1e6) return String(Number(value.toPrecision(digits)));
  return value.toExponential(Math.min(digits, 3) - 1).replace(/\.?0*e\+?/, "e");
}
