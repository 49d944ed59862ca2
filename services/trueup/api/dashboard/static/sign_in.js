// Signs in through an OpenID Connect issuer, by the authorization code flow with PKCE.

import { anonymous, token } from "./client.js";

const ROUTE = "dashboard/sign-in";
const here = () => location.origin + location.pathname;

function base64url(bytes) {
  const text = btoa(String.fromCharCode(...new Uint8Array(bytes)));
  return text.replaceAll("+", "-").replaceAll("/", "_").replaceAll("=", "");
}

const random = () => base64url(crypto.getRandomValues(new Uint8Array(32)));

/** Put a button for each identity provider into `element`. */
export async function offerProviders(element, onError) {
  for (const name of await anonymous(ROUTE).catch(() => [])) {
    const button = document.createElement("button");
    button.type = "button";
    button.textContent = `Sign in with ${name}`;
    button.addEventListener("click", () => leaveFor(name).catch(onError));
    element.append(button);
  }
}

async function leaveFor(name) {
  const { issuer, endpoint, client, scope } = await anonymous(`${ROUTE}/${name}`);
  const [state, nonce, verifier] = [random(), random(), random()];
  const attempt = { name, issuer, state, nonce, verifier, view: location.hash };
  sessionStorage.setItem("sign-in", JSON.stringify(attempt));
  const digest = await crypto.subtle.digest("SHA-256", new TextEncoder().encode(verifier));
  const address = new URL(endpoint);
  const query = {
    response_type: "code",
    client_id: client,
    redirect_uri: here(),
    scope,
    state,
    nonce,
    code_challenge: base64url(digest),
    code_challenge_method: "S256",
  };
  for (const [key, value] of Object.entries(query)) address.searchParams.set(key, value);
  location.assign(address);
}

/** If the issuer has just sent the browser back here, exchange its code for a token. */
export async function finishSignIn() {
  const answer = new URLSearchParams(location.search);
  if (!answer.has("code") && !answer.has("error")) return;
  const attempt = JSON.parse(sessionStorage.getItem("sign-in"));
  sessionStorage.removeItem("sign-in");
  history.replaceState(null, "", here() + (attempt?.view ?? ""));
  const issuer = answer.get("iss") ?? attempt?.issuer;
  if (!attempt || answer.get("state") !== attempt.state || issuer !== attempt.issuer) {
    throw new Error("this sign-in was not started in this tab");
  }
  if (answer.has("error")) throw new Error(answer.get("error_description") ?? answer.get("error"));
  const { name, nonce, verifier } = attempt;
  const code = { code: answer.get("code"), verifier, nonce, redirect: here() };
  token.set((await anonymous(`${ROUTE}/${name}`, code)).token);
}
