// Patches a DOM subtree to match a new copy, reusing nodes so that focus, scroll positions and input values persist.

// The user or a script controls these after the first render.
const CLIENT_ATTRIBUTES = new Set(["open", "hidden", "aria-busy"]);

export function morphNode(node, newNode) {
  if (node.isEqualNode(newNode)) return;
  if (node.nodeType !== Node.ELEMENT_NODE) {
    node.nodeValue = newNode.nodeValue;
    return;
  }
  for (const { name } of [...node.attributes]) {
    if (!CLIENT_ATTRIBUTES.has(name) && !newNode.hasAttribute(name)) node.removeAttribute(name);
  }
  for (const { name, value } of newNode.attributes) {
    if (!CLIENT_ATTRIBUTES.has(name) && node.getAttribute(name) !== value) node.setAttribute(name, value);
  }
  morphChildren(node, [...newNode.childNodes]);
}

function morphChildren(parent, newChildren) {
  const unmatchedByKey = Map.groupBy([...parent.childNodes], getNodeKey);
  const children = newChildren.map((newChild) => {
    const oldChild = unmatchedByKey.get(getNodeKey(newChild))?.shift();
    if (oldChild) morphNode(oldChild, newChild);
    return oldChild ?? newChild;
  });
  for (const oldChild of [...unmatchedByKey.values()].flat()) oldChild.remove();

  // An element loses focus when it is moved, so the text nodes around it are moved instead.
  let cursor = parent.firstChild;
  for (const child of children) {
    if (child.parentNode === parent && child.nodeType === Node.ELEMENT_NODE) {
      while (cursor.nodeType !== Node.ELEMENT_NODE) cursor = cursor.nextSibling;
    }
    if (child === cursor) cursor = cursor.nextSibling;
    else parent.insertBefore(child, cursor);
  }
}

// An option's key includes its value, so that inserting another before it does not change the selection.
function getNodeKey(node) {
  const attributeValues = ["id", "data-hint-for", "label"].map((name) => node.getAttribute?.(name));
  return [node.nodeName, ...attributeValues, node.nodeName === "OPTION" && node.value].join(" ");
}
