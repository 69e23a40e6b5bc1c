// Keeps the page in sync with the server's current rendering of it.

import { morphNode } from "./morph.js";

const RECONNECT_DELAY_MS = 1000;
const ALERT_ELEMENT_IDS = ["approval-count", "alerts"];
const TITLE_COUNT_PATTERN = /^(\(\d+\) )?/;
const main = document.getElementById("main");
const offlineAlert = document.getElementById("offline");
let refreshTimer, isFetching, isStale;

export async function refreshPage() {
  isStale = true;
  if (isFetching) return;
  isFetching = true;
  while (isStale) {
    isStale = false;
    offlineAlert.hidden = await fetchAndPatchPage().catch(() => false);
  }
  isFetching = false;
  scheduleRefresh();
}

// Resolves to whether the dashboard still accepts this page's cookie.
async function fetchAndPatchPage() {
  const isFullRefresh = Number(main.dataset.refreshSeconds) > 0;
  const response = await fetch(isFullRefresh ? location.href : "/alerts");
  if (response.status === 403) return false; // another dashboard now listens on this port
  const newPage = new DOMParser().parseFromString(await response.text(), "text/html");
  if (!newPage.getElementById("main")) return true;
  for (const id of isFullRefresh ? [...ALERT_ELEMENT_IDS, "main"] : ALERT_ELEMENT_IDS) {
    morphNode(document.getElementById(id), newPage.getElementById(id));
  }
  const [countPrefix] = newPage.title.match(TITLE_COUNT_PATTERN);
  document.title = isFullRefresh ? newPage.title : document.title.replace(TITLE_COUNT_PATTERN, countPrefix);
  document.dispatchEvent(new Event("refreshed"));
  return true;
}

// Elapsed times and definition files change without an event, so the page also polls.
function scheduleRefresh() {
  clearTimeout(refreshTimer);
  const seconds = Number(main.dataset.refreshSeconds);
  if (seconds && !document.hidden) refreshTimer = setTimeout(refreshPage, seconds * 1000);
}

// A browser allows six connections to a server, so the tab that holds the lock listens for all tabs.
const changeChannel = new BroadcastChannel("changes");
changeChannel.onmessage = refreshPage;
listenWithLock();

async function listenWithLock() {
  for (;;) {
    await navigator.locks.request("events", listenForChanges);
    await new Promise((resolve) => setTimeout(resolve, RECONNECT_DELAY_MS));
  }
}

// Resolves at the first error. EventSource reconnects after a network error, but not after a 403.
function listenForChanges() {
  const eventSource = new EventSource("/events");
  eventSource.onmessage = broadcastChange;
  return new Promise((resolve) => {
    eventSource.onerror = () => {
      eventSource.close();
      broadcastChange();
      resolve();
    };
  });
}

function broadcastChange() {
  changeChannel.postMessage("changed");
  refreshPage();
}

document.addEventListener("visibilitychange", () => document.hidden || refreshPage());

// The cookie now authenticates the page, and a copied URL should not include the token.
const url = new URL(location);
url.searchParams.delete("token");
history.replaceState(null, "", url);

// On a narrow screen the navigation scrolls horizontally. `scrollIntoView` would also change where Tab starts.
const activeLink = document.querySelector("aside [aria-current]");
if (activeLink) activeLink.parentNode.scrollLeft = activeLink.offsetLeft + (activeLink.offsetWidth - innerWidth) / 2;

refreshPage(); // for changes made while this page was loading
