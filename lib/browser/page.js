// Runs in a world of its own beside the page's scripts: it shares their document, and none of their objects.
// Each function returns an object, in which "obstacle" means "not yet".
/* exported dispatch */
function dispatch(name, argument) {
  const whole = !(this instanceof Node);
  const element = whole ? document.documentElement : this instanceof Element ? this : this.parentElement;
  const squeeze = (text) => text.replace(/\s+/g, " ").trim();
  const parent = (node) => node.assignedSlot ?? node.parentNode ?? node.host;
  const boxes = (node) => [...node.getClientRects()].filter((box) => box.width > 0 && box.height > 0);
  const shown = (node) => boxes(node).length > 0 && getComputedStyle(node).visibility === "visible";
  const hidden = (node) => (shown(node) ? null : { obstacle: "is not visible" });
  const label = (node) => `<${node.localName}${node.getAttribute("id") ? "#" + node.getAttribute("id") : ""}>`;
  const cut = (text) => ({ text: text.slice(0, argument + 1) });
  // A tab in the background draws no frames.
  const frame = () => new Promise((done) => (requestAnimationFrame(done), setTimeout(done, 100)));

  function* matching(selector, root = document) {
    yield* root.querySelectorAll(selector);
    for (const node of root.querySelectorAll("*")) if (node.shadowRoot) yield* matching(selector, node.shadowRoot);
  }

  // The innermost elements with that text, and first those that have nothing else.
  function withText(wanted) {
    const text = (node) => squeeze(node.matches("input[type=button], input[type=submit]") ? node.value : node.textContent);
    const holds = (node) => !node.matches("head, head *, script, style, noscript") && text(node).includes(wanted);
    const silent = (node) => [...node.querySelectorAll("script, style")].some((inner) => text(inner).includes(wanted));
    const found = [...matching("*")].filter((node) => holds(node) && ![...node.children].some(holds) && !silent(node));
    return [...found.filter((node) => text(node) === wanted), ...found];
  }

  function unready(node) {
    const disabled = node.closest(":disabled:not(fieldset), [aria-disabled=true], [inert]");
    return hidden(node) ?? (disabled ? { obstacle: "is disabled" } : null);
  }

  function middle() {
    for (const box of boxes(element)) {
      const [left, right] = [Math.max(box.left, 0), Math.min(box.right, innerWidth)];
      const [top, bottom] = [Math.max(box.top, 0), Math.min(box.bottom, innerHeight)];
      if (left < right && top < bottom) return { x: (left + right) / 2, y: (top + bottom) / 2 };
    }
    return null;
  }

  // What a click there would hit in place of the element.
  function cover({ x, y }) {
    const hit = element.getRootNode().elementFromPoint(x, y);
    for (let node = hit; node; node = parent(node)) if (node === element || node.control === element) return null;
    return hit ?? document.documentElement;
  }

  function aim(blocked) {
    if (blocked) return blocked;
    if (!middle() || cover(middle()) || window !== top) {
      element.scrollIntoView({ block: "center", inline: "center", behavior: "instant" });
    }
    return middle() ?? { obstacle: "is outside the window" };
  }

  function focus(node) {
    node.focus();
    const active = node.getRootNode().activeElement;
    return active === node || (node.isContentEditable && active?.contains(node)) ? null : { obstacle: "takes no focus" };
  }

  const control = () => (element instanceof HTMLLabelElement && element.control) || element;
  const chosen = (list) => {
    const options = [...list.options];
    return argument.map(
      (name) => options.find((one) => one.value === name) ?? options.find((one) => squeeze(one.label) === name),
    );
  };

  const functions = {
    find() {
      let first = null;
      for (const node of argument.startsWith("text=") ? withText(squeeze(argument.slice(5))) : matching(argument)) {
        if (shown(node)) return node;
        first ??= node;
      }
      return first;
    },

    describe() {
      const status = performance.getEntriesByType("navigation")[0]?.responseStatus ?? 0;
      const plain = status >= 400 && document.contentType === "text/plain";
      const said = plain ? document.body?.textContent.slice(0, 300) : undefined;
      return { url: location.href, title: document.title.slice(0, 4096), status, said };
    },

    // Lets the tasks run that an event has left, such as the submission of a form.
    yield: () => new Promise((done) => scheduler.postTask(done, { priority: "user-visible" })),
    loaded() {
      const enough = argument === "parsed" ? ["interactive", "complete"] : ["complete"];
      return enough.includes(document.readyState) ? {} : { obstacle: "is still loading" };
    },
    address: () => (location.href.includes(argument) ? {} : { obstacle: "has another URL" }),
    visible: () => hidden(element) ?? {},
    text: () => cut((whole ? (document.body ?? element) : element)?.innerText ?? element?.textContent ?? ""),
    html() {
      const doctype = whole && document.doctype ? new XMLSerializer().serializeToString(document.doctype) : "";
      return cut(doctype + (element?.outerHTML ?? ""));
    },

    box() {
      const point = aim(hidden(element));
      const { x, y, width, height } = element.getBoundingClientRect();
      return point.obstacle ? point : { x, y, width, height };
    },

    point: () => (whole ? { x: innerWidth / 2, y: innerHeight / 2 } : aim(hidden(element))),

    clickable() {
      const point = aim(unready(element));
      return !point.obstacle && cover(point) ? { obstacle: `is covered by ${label(cover(point))}` } : point;
    },

    async scrolled() {
      await frame();
      await frame();
      const own = !whole && (element.scrollTop || element.scrollLeft);
      return own ? { x: element.scrollLeft, y: element.scrollTop } : { x: scrollX, y: scrollY };
    },

    focus: () => (whole ? {} : (unready(control()) ?? focus(control()) ?? {})),

    editable() {
      const field = whole ? null : control();
      if (!field) return {};
      const textless = "[type=button], [type=submit], [type=reset], [type=checkbox], [type=radio], [type=file], [type=image]";
      if (!field.isContentEditable && (!field.matches("input, textarea") || field.matches(textless))) {
        throw new Error(`${label(field)} takes no text`);
      }
      return unready(field) ?? (field.readOnly ? { obstacle: "is read-only" } : null) ?? focus(field) ?? {};
    },

    // Stands beside the option, so that an arrow key chooses it.
    approach() {
      const list = control();
      if (!(list instanceof HTMLSelectElement)) throw new Error(`${label(list)} is not a <select>`);
      if (argument.length > 1 && !list.multiple) throw new Error(`${label(list)} takes one option`);
      const wanted = chosen(list);
      const missing = wanted.findIndex((one) => !one || one.matches(":disabled"));
      const blocked = missing >= 0 ? { obstacle: `offers no option "${argument[missing].slice(0, 80)}"` } : null;
      const obstacle = unready(list) ?? blocked ?? focus(list);
      if (obstacle) return obstacle;
      if (list.multiple || wanted[0].selected || list.length < 2 || getComputedStyle(wanted[0]).display === "none") return {};
      list.selectedIndex = wanted[0].index > 0 ? wanted[0].index - 1 : 1;
      return { key: wanted[0].index > 0 ? "ArrowDown" : "ArrowUp" };
    },

    // For what no key can choose.
    choose() {
      const list = control();
      const wanted = chosen(list);
      if ([...list.options].every((one) => one.selected === wanted.includes(one))) return {};
      for (const one of list.options) one.selected = wanted.includes(one);
      for (const type of ["input", "change"]) list.dispatchEvent(new Event(type, { bubbles: true }));
      return {};
    },
  };

  return whole || element?.isConnected ? functions[name]() : { obstacle: "has left the page", detached: true };
}
