// Changes the page on the screen into a newer form of itself.

// Makes the node `current` equal to `wanted`. It changes only what differs, so that focus, selections and
// half-typed answers stay as they are.
export function patch(current, wanted) {
  // The script writes in an element that has `data-own`, and the server knows nothing of that.
  if (current.isEqualNode(wanted) || (current.dataset?.own && wanted.dataset?.own)) return;

  const isSameElement =
    current.nodeType === Node.ELEMENT_NODE && current.nodeName === wanted.nodeName && current.id === wanted.id;
  if (!isSameElement) {
    current.replaceWith(wanted);
    return;
  }
  patchAttributes(current, wanted);
  removeVanishedChildren(current, wanted);
  patchChildren(current, wanted);
}

function patchAttributes(current, wanted) {
  for (const { name } of [...current.attributes]) {
    if (!wanted.hasAttribute(name) && name !== "open") current.removeAttribute(name);
  }
  for (const { name, value } of wanted.attributes) {
    // Whether a <details> is open is up to the reader.
    if (current.getAttribute(name) !== value && name !== "open") current.setAttribute(name, value);
  }
}

// Children are compared in order. So one that is gone, such as an answered question, is removed first along
// with the white space after it, or all of the later ones would be replaced.
function removeVanishedChildren(current, wanted) {
  const wantedIds = new Set([...wanted.children].map((child) => child.id));
  for (const child of [...current.children]) {
    if (child.id && !wantedIds.has(child.id)) {
      if (child.nextSibling?.nodeType === Node.TEXT_NODE) child.nextSibling.remove();
      child.remove();
    }
  }
}

function patchChildren(current, wanted) {
  const currentIds = new Set([...current.children].map((child) => child.id));
  const wantedChildren = [...wanted.childNodes];
  for (const [index, wantedChild] of wantedChildren.entries()) {
    const child = current.childNodes[index];
    if (!child) {
      current.append(wantedChild);
    } else if (wantedChild.id && !currentIds.has(wantedChild.id)) {
      // A new child is put in with the white space after it, so that the later ones stay as they are.
      child.before(wantedChild, ...(wantedChildren[index + 1]?.nodeType === Node.TEXT_NODE ? [""] : []));
    } else {
      patch(child, wantedChild);
    }
  }
  while (current.childNodes.length > wantedChildren.length) {
    current.lastChild.remove();
  }
}
