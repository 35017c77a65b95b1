// Make the page look like a newer copy of it while keeping its nodes, and with them focus, hover and scroll.

// A node of the newer page takes over the old one with the same key, or else a leftover of its kind.
const kindOf = node => `${node.nodeName} ${node.id ?? ""} ${node.dataset?.key ?? ""} ${node.name ?? ""}`;
const keyOf = node => kindOf(node) + (node.nodeName === "TR" ? node.firstElementChild?.textContent : "");

function take(nodes, keyOf) {
  const byKey = Map.groupBy(nodes, keyOf);
  return fresh => byKey.get(keyOf(fresh))?.shift();
}

function morphChildren(old, fresh, holdRows) {
  const before = [...old.childNodes], wanted = [...fresh.childNodes];
  const same = wanted.map(take(before, keyOf)), taken = new Set(same);
  const leftover = take(before.filter(node => !taken.has(node)), kindOf);
  let nodes = wanted.map((node, at) => morphNode(same[at] ?? leftover(node), node, holdRows));
  const kept = new Set(nodes);
  before.filter(node => !kept.has(node)).forEach(node => node.remove());
  if (holdRows && old.nodeName === "TBODY" && isInUse(old)) nodes = [...new Set([...old.childNodes, ...nodes])];

  // Moving a node would take its focus away, so the others are moved around that one.
  let next = old.firstChild;
  for (const node of nodes) {
    if (node === next || (node.parentNode === old && node.contains(document.activeElement))) next = node.nextSibling;
    else old.insertBefore(node, next);
  }
}

// Rows keep their order while somebody points at, selects or steps through them.
function isInUse(rows) {
  const selection = getSelection();
  return rows.matches(":hover, :focus-within") || (!selection.isCollapsed && rows.contains(selection.anchorNode));
}

function morphNode(old, fresh, holdRows) {
  if (!old) return fresh;
  if (old.isEqualNode(fresh)) return old;
  if (old.nodeType !== Node.ELEMENT_NODE) {
    setText(old, fresh.data);
    return old;
  }
  const valueChanged = old.getAttribute("value") !== fresh.getAttribute("value"), choice = fresh.value;
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || value === old.getAttribute(name)) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  morphChildren(old, fresh, holdRows);
  const isSet = old.nodeName === "SELECT" || (old.nodeName === "INPUT" && valueChanged);
  if (isSet && old !== document.activeElement) old.value = choice;
  return old;
}

// A figure that is selected stays selected when it changes.
function setText(node, text) {
  const selection = getSelection(), { anchorNode, anchorOffset, focusNode, focusOffset } = selection;
  const moved = (owner, at) => owner !== node ? at : at === node.length ? text.length : Math.min(at, text.length);
  const ends = [anchorNode, moved(anchorNode, anchorOffset), focusNode, moved(focusNode, focusOffset)];
  node.data = text;
  if (anchorNode === node || focusNode === node) selection.setBaseAndExtent(...ends);
}

export const morph = morphNode;
