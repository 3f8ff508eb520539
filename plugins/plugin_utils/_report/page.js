"use strict";
// Building and laying out rows is what makes a browser slow. So each is kept as the escaped markup that the controller wrote,
// and only one page of them is in the table.
const ENTITIES = { "&amp;": "&", "&lt;": "<", "&gt;": ">", "&#34;": '"', "&#39;": "'" };
const byId = (id) => document.getElementById(id);
const figure = (number) => number.toLocaleString("en");
let hosts, found, pageSize, tableHead;
let group = "";
let first = 0;

function readHosts(markup) {
  return markup.split("</tr>").flatMap((row) => {
    const start = /<tr id="(\w+)" class="\w+" data-groups="([\w ]*)">\s*<th scope="row">([^<]*)/.exec(row);
    if (!start) return [];
    const [, id, groups, name] = start;
    return { id, groups: ` ${groups} `, name: name.toLowerCase(), row: row.slice(start.index) };
  });
}

function textOf(host) {
  host.text ??= host.row.replace(/(?:<[^>]*>)+/g, " ").replace(/&#?\w+;/g, (entity) => ENTITIES[entity]).toLowerCase();
  return host.text;
}

function prepareSearch(from = 0) {
  hosts.slice(from, from + 500).forEach(textOf);
  if (from < hosts.length) setTimeout(prepareSearch, 0, from + 500);
}

function draw(rows) {
  byId("list").innerHTML = `${tableHead}${rows.map(({ row }) => `${row}</tr>`).join("")}</tbody></table>`;
}

function turnTo(position) {
  first = position - (position % pageSize);
  const end = Math.min(first + pageSize, found.length);
  draw(found.slice(first, end));
  byId("count").textContent = `${figure(found.length)} of ${figure(hosts.length)}`;
  byId("none").hidden = found.length > 0;
  byId("pager").hidden = found.length <= pageSize;
  byId("range").textContent = `${figure(first + 1)}–${figure(end)}`;
  // `disabled` would take the keyboard's focus away.
  byId("previous").setAttribute("aria-disabled", first === 0);
  byId("next").setAttribute("aria-disabled", end === found.length);
}

function filter() {
  const words = byId("search").value.toLowerCase().match(/\S+/g) ?? [];
  const members = group ? hosts.filter((host) => host.groups.includes(` ${group} `)) : hosts;
  found = members.filter((host) => words.every((word) => textOf(host).includes(word)));
  // The digits of a host's name are also in some other hosts' UUIDs.
  const isNamed = (host) => words.some((word) => host.name.includes(word));
  found = [...found.filter(isNamed), ...found.filter((host) => !isNamed(host))];
}

function choose({ show = "", label = "" }) {
  group = show;
  byId("chosen").textContent = label;
  byId("chosen").hidden = !show;
  byId("search").value = "";
  filter();
}

function listFrom(position) {
  turnTo(position);
  if (byId("nodes").getBoundingClientRect().top < 0) byId("nodes").scrollIntoView();
}

function openHost(hash) {
  const host = hosts.find(({ id }) => `#${id}` === hash);
  if (!host) return;
  if (!found.includes(host)) choose({});
  turnTo(found.indexOf(host));
  const row = byId(host.id);
  row.setAttribute("aria-current", "true");
  row.tabIndex = -1;
  row.scrollIntoView();
  row.focus({ preventScroll: true });
}

function follow({ target }) {
  const link = target.closest("a:not(#find)");
  const button = target.closest("[data-show]");
  if (link) {
    choose(link.dataset);
    openHost(link.hash);
  } else if (button) {
    choose(button.dataset);
    turnTo(0);
    byId("nodes").scrollIntoView();
    byId("nodes").focus({ preventScroll: true });
  } else if (target.matches("#pager [aria-disabled=false]")) {
    listFrom(first + (target.id === "next" ? pageSize : -pageSize));
  }
}

// The parser takes a noscript element as one text. Opened from here, it hides nothing from a reader whose server
// blocks this script by policy, as one in the page itself would.
document.write("<noscript>");
document.addEventListener("DOMContentLoaded", () => {
  const markup = document.querySelector("noscript").textContent;
  [tableHead] = /<table>.*?<tbody>/s.exec(markup);
  hosts = readHosts(markup);
  pageSize = Number(byId("list").dataset.pageSize);
  byId("controls").hidden = false;
  filter();
  turnTo(0);
  openHost(location.hash);

  document.addEventListener("click", follow);
  byId("search").addEventListener("focus", () => prepareSearch(), { once: true });
  byId("search").addEventListener("input", () => {
    filter();
    listFrom(0);
  });
  addEventListener("hashchange", () => {
    if (`#${document.querySelector("[aria-current]")?.id}` !== location.hash) openHost(location.hash);
  });
  addEventListener("beforeprint", () => draw(found));
  addEventListener("afterprint", () => turnTo(first));
});
