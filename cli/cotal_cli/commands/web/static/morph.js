// Makes an element's children equal to others, and keeps every node that it can.
// So focus, selections, scroll positions and half-written text survive an update.

// A node stands for an earlier one if both have this in common, in order of appearance.
const identity = (node) => `${node.nodeName} ${node.dataset?.key ?? node.dataset?.action ?? ""}`;

export function morph(shown, wanted) {
  const spare = new Map();
  for (const node of shown.childNodes) {
    if (!spare.get(identity(node))?.push(node)) spare.set(identity(node), [node]);
  }
  const pairs = [...wanted.childNodes].map((node) => [spare.get(identity(node))?.shift(), node]);
  for (const unused of [...spare.values()].flat()) unused.remove();

  let next = shown.firstChild;
  for (const [old, node] of pairs) {
    if (old && !old.isEqualNode(node)) update(old, node);
    // Moving an element takes its focus or its selection, so what stands in its way moves instead.
    while (old?.nodeType === Node.ELEMENT_NODE && next?.nodeType === Node.TEXT_NODE) next = next.nextSibling;
    if (old === next || old?.contains(document.activeElement)) next = old.nextSibling;
    else shown.insertBefore(old ?? node, next);
  }
}

function update(old, node) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    old.nodeValue = node.nodeValue;
    return;
  }
  for (const name of old.getAttributeNames()) {
    const isResized = name === "style" && !old.dataset.style;
    if (!node.hasAttribute(name) && !isResized) old.removeAttribute(name);
  }
  for (const { name, value } of node.attributes) {
    if (old.getAttribute(name) === value) continue;
    // The content security policy allows a style only through this property.
    if (name === "style") old.style.cssText = value;
    else old.setAttribute(name, value);
  }
  morph(old, node);
}
