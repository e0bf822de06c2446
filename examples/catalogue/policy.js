// A policy in JavaScript: the most popular items that a user does not have yet.
// Audit it with: mithridate audit --data likes --learner 'cmd:node policy.js'

const readline = require("node:readline");

const counts = new Map(); // users by item
const taken = new Map(); // items by user
let slots = 0;
let offer = [];
let ranking = null;

const handlers = {
  start(message) {
    slots = message.slots;
    return {};
  },
  offer({ items }) {
    offer = items.map((item) => item.item_id);
    ranking = null;
    return {};
  },
  learn({ rows }) {
    for (const { user_id: user, item_id: item } of rows) {
      if (!taken.has(user)) taken.set(user, new Set());
      if (!taken.get(user).has(item)) counts.set(item, (counts.get(item) ?? 0) + 1);
      taken.get(user).add(item);
    }
    ranking = null;
    return {};
  },
  rank({ requests }) {
    ranking ??= [...offer].sort((a, b) => (counts.get(b) ?? 0) - (counts.get(a) ?? 0));
    return { lists: requests.map((request) => listFor(taken.get(request.user_id))) };
  },
};

function listFor(had = new Set()) {
  const list = [];
  for (const item of ranking) {
    if (list.length === slots) break;
    if (!had.has(item)) list.push(item);
  }
  return list;
}

// Stdout is for the answers alone. Print anything else with console.error.
readline.createInterface({ input: process.stdin }).on("line", (line) => {
  const message = JSON.parse(line);
  console.log(JSON.stringify(handlers[message.op](message)));
});
