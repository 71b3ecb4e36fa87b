// Call the node's API. The browser adds the token that it prompted the user for.

// Built from its parts, because fetch rejects a URL that contains credentials.
export const baseUrl = location.origin + location.pathname.replace(/(static\/index\.html)?$/, "");

export class ApiError extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

export async function fetchJson(path, { method = "GET", body, token } = {}) {
  const response = await fetch(baseUrl + path, {
    method,
    body: body && JSON.stringify(body),
    headers: {
      ...(body && { "Content-Type": "application/json" }),
      ...(token && { Authorization: `Bearer ${token}` }),
    },
    cache: "no-store",
    signal: AbortSignal.timeout(15e3),
  });
  if (response.ok) return response.status === 204 ? null : response.json();
  const error = await response.json().catch(() => ({}));
  throw new ApiError(response.status, error.detail ?? `HTTP ${response.status}`);
}
