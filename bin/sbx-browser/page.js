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
  function withText(words, fold = (text) => text) {
    const wanted = fold(words);
    const text = (node) =>
      fold(squeeze(node.matches("input[type=button], input[type=submit]") ? node.value : node.textContent));
    const holds = (node) => !node.matches("head, head *, script, style, noscript") && text(node).includes(wanted);
    const silent = (node) => [...node.querySelectorAll("script, style")].some((inner) => text(inner).includes(wanted));
    const found = [...matching("*")].filter((node) => holds(node) && ![...node.children].some(holds) && !silent(node));
    return [...found.filter((node) => text(node) === wanted), ...found];
  }

  // A style sheet can show letters in another case than the markup has.
  function* showing(words) {
    yield* withText(words);
    yield* withText(words, (text) => text.toUpperCase()).filter((node) => squeeze(node.innerText ?? "").includes(words));
  }

  // innerText leaves out shadow trees, so the way down to each is walked here.
  function readable(top) {
    const mixed = new Set();
    for (const node of matching("*")) {
      if (!node.shadowRoot && !(node instanceof HTMLSlotElement)) continue;
      for (let above = node; above && !mixed.has(above); above = parent(above)) mixed.add(above);
    }
    const inside = (node) => (node.assignedNodes?.().length ? node.assignedNodes() : (node.shadowRoot ?? node).childNodes);
    const own = (node) => (mixed.has(node) ? [...inside(node)].map(part).join("") : (node.innerText ?? node.textContent));
    function part(node) {
      if (node instanceof Text) return node.data.replace(/\s+/g, " ");
      const display = node instanceof Element ? getComputedStyle(node).display : "none";
      if (display === "none" || node.localName === "noscript") return "";
      return /^(inline|contents)/.test(display) && node.localName !== "br" ? own(node) : `\n${own(node)}\n`;
    }
    return mixed.has(top) ? own(top).replace(/ ?\n( ?\n)* ?(?! )/g, "\n").trim() : own(top);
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

  function focused(root = document) {
    const inner = root.activeElement?.shadowRoot ?? root.activeElement?.contentDocument;
    return (inner && focused(inner)) ?? root.activeElement;
  }

  function announce(field) {
    for (const type of ["input", "change"]) field.dispatchEvent(new Event(type, { bubbles: true, composed: true }));
  }

  const formats = {
    number: "1.5",
    range: "one of its steps",
    color: "#ff8000",
    date: "2030-12-31",
    time: "23:59",
    "datetime-local": "2030-12-31T23:59",
    month: "2030-12",
    week: "2030-W52",
  };

  // These fields drop what they do not understand. Except in a number, keys mean what the locale says, or nothing.
  function fill(field, text) {
    const trial = field.cloneNode();
    trial.value = text;
    // These two always have a value, if need be another.
    const other = field.type === "range" ? trial.valueAsNumber !== parseFloat(text) : trial.value !== text.toLowerCase();
    if (["range", "color"].includes(field.type) ? other : text !== "" && trial.value === "") {
      throw new Error(`${label(field)} takes a value such as ${formats[field.type]}`);
    }
    if (field.type === "number") return {};
    field.value = text;
    announce(field);
    return { filled: true };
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
      for (const node of argument.startsWith("text=") ? showing(squeeze(argument.slice(5))) : matching(argument)) {
        if (shown(node)) return node;
        first ??= node;
      }
      return first;
    },

    describe() {
      const status = performance.getEntriesByType("navigation")[0]?.responseStatus ?? 0;
      const plain = status >= 400 && document.contentType === "text/plain";
      const said = plain ? document.body?.textContent.slice(0, 300) : undefined;
      const failed = location.protocol === "chrome-error:";
      const fault = failed ? (document.querySelector(".error-code")?.textContent ?? "") : undefined;
      return { url: location.href, title: document.title.slice(0, 4096), status, said, fault };
    },

    // Lets the tasks run that an event has left, such as the submission of a form.
    yield: () => new Promise((done) => scheduler.postTask(done, { priority: "user-visible" })),
    loaded() {
      const enough = argument === "parsed" ? ["interactive", "complete"] : ["complete"];
      return enough.includes(document.readyState) ? {} : { obstacle: "is still loading" };
    },
    address: () => (location.href.includes(argument) ? {} : { obstacle: "has another URL" }),
    visible: () => hidden(element) ?? {},
    text: () => cut(element ? readable(whole ? (document.body ?? element) : element) : ""),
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
      if (element?.matches("select option") && !shown(element)) throw new Error("an <option> is chosen with select");
      const point = aim(unready(element));
      if (!point.obstacle && cover(point)) return { obstacle: `is covered by ${label(cover(point))}` };
      return { ...point, download: Boolean(element?.closest("a[href][download]")) };
    },

    async scrolled() {
      await frame();
      await frame();
      const own = !whole && (element.scrollTop || element.scrollLeft);
      return own ? { x: element.scrollLeft, y: element.scrollTop } : { x: scrollX, y: scrollY };
    },

    focus: () => (whole ? {} : (unready(control()) ?? focus(control()) ?? {})),

    editable() {
      const { text, replaces } = argument;
      const field = whole ? focused() : control();
      // There a line end would submit the form.
      if (field?.localName === "input" && /[\r\n]/.test(text)) throw new Error(`${label(field)} takes one line`);
      if (whole) return {};
      const textless = "[type=button], [type=submit], [type=reset], [type=checkbox], [type=radio], [type=file], [type=image]";
      if (!field.isContentEditable && (!field.matches("input, textarea") || field.matches(textless))) {
        throw new Error(`${label(field)} takes no text`);
      }
      const obstacle = unready(field) ?? (field.readOnly ? { obstacle: "is read-only" } : null) ?? focus(field);
      return obstacle ?? (replaces && field.localName === "input" && field.type in formats ? fill(field, text) : {});
    },

    // Stands beside the option, so that an arrow key chooses it.
    approach() {
      const list = control();
      if (!(list instanceof HTMLSelectElement)) throw new Error(`${label(list)} is not a <select>`);
      if (argument.length > 1 && !list.multiple) throw new Error(`${label(list)} takes one option`);
      const wanted = chosen(list);
      const missing = wanted.findIndex((one) => !one || one.matches(":disabled"));
      const fault = wanted[missing] ? "has disabled the" : "offers no";
      const blocked = missing >= 0 ? { obstacle: `${fault} option "${argument[missing].slice(0, 80)}"` } : null;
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
      announce(list);
      return {};
    },
  };

  return whole || element?.isConnected ? functions[name]() : { obstacle: "has left the page", detached: true };
}
