// What travels between the client and the server, and what the server loads.

const loadedBytes = (key) => key.hybrid + key.klss;
const spread = (values) => between([Math.min(...values), Math.max(...values)]);

/** Each row is a group of keys, and `label` names it. */
function keyTable(name, groups, label) {
  const total = (keys, bytes) => sum(keys.map(bytes));
  const most = largest([1, ...groups.map((keys) => total(keys, loadedBytes))]);
  const row = (keys) => [
    label(keys),
    spread(keys.map((key) => key.digits)),
    spread(keys.map((key) => key.primes)),
    size(total(keys, (key) => key.file)),
    size(total(keys, loadedBytes)),
    bar(["work", total(keys, (key) => key.hybrid) / most], ["klss", total(keys, (key) => key.klss) / most]),
  ];
  return table(name, 1, ["Key", "Digits", "Primes", "In eval.keys", "Loaded", ""], groups.map(row));
}

function travelTable({ evaluation, file, public: publicBytes, tensors }) {
  const tensor = ({ role, name, shape, ciphertexts, level, bytes }) => [
    [`${role} `, element("code", {}, `${name}[${shape.join(", ")}]`)],
    `${counted(ciphertexts, "ciphertext")} at level ${level}, for each sample`,
    size(bytes),
  ];
  return table("travels", 2, ["What travels", "", "Size"], [
    [element("code", {}, "eval.keys"), `${counted(evaluation.length, "key")}, sent once`, size(file)],
    [element("code", {}, "public.key"), "for those who encrypt", size(publicBytes)],
    ...tensors.map(tensor),
  ]);
}

function switchTable(levels) {
  const row = ({ level, limbs, digits, switches, klss_switches: klss, hybrid_seconds, klss_seconds }) => {
    const each = (seconds) => (seconds == null ? "impossible" : duration(seconds / switches));
    return [level, limbs, digits, whole(switches), whole(klss), each(hybrid_seconds), each(klss_seconds)];
  };
  const headings = ["Level", "Limbs", "Digits", "Switches", "By KLSS", "One, hybrid", "One, KLSS"];
  return table("switches", 0, headings, levels.map(row).reverse());
}

function showKeys(section) {
  const { evaluation } = figures.keys;
  const more = (title, content) => element("details", {}, element("summary", {}, title), content);
  const kind = (keys) => (keys.length > 1 ? `${keys[0].kind} × ${keys.length}` : keys[0].kind);
  const single = ([key]) => (key.steps ? `${key.kind}, by ${key.steps}` : key.kind);
  add(
    section,
    note("Half of each key is a seed in its file. A key has only the primes of the levels that use it."),
    travelTable(figures.keys),
    evaluation.length > 0 && [
      evaluation.some((key) => key.klss > 0) && legend(["work", "hybrid"], ["klss", "derived for KLSS"]),
      keyTable("kinds", grouped(evaluation, (key) => key.kind), kind),
      more("Each key", keyTable("each", evaluation.map((key) => [key]), single)),
    ],
    facts.key_switching.length > 0 && more("Key switches by level", switchTable(facts.key_switching)),
  );
}
