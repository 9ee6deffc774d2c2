// Every request about the fleet carries the key that the login handed over. See tokens.py.

const handedOver = /^#key=([0-9a-f]+)$/.exec(location.hash)?.[1];
if (handedOver) history.replaceState(null, "", location.pathname);

const PATIENCE_MS = 15_000;

export async function request(path, options = {}) {
  const key = handedOver ?? localStorage.getItem("key") ?? "";
  const headers = { ...options.headers, "Cotal-Key": key };
  const response = await fetch(path, { ...options, headers, signal: AbortSignal.timeout(PATIENCE_MS) });
  // Anyone can send a link with a made-up key, so only one that has worked is kept.
  if (handedOver && response.ok) localStorage.setItem("key", handedOver);
  return response;
}
