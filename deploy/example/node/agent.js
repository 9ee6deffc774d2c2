// Answers on `greet`. Run `npm install`, then:
//   cotal spawn greeter --subscribe greet -- node agent.js
import { readFileSync } from "node:fs";
import { connect, credsAuthenticator } from "@nats-io/transport-node";

const { NATS_URL, NATS_CREDS, COTAL_INBOX, COTAL_SPACE, COTAL_NAME, COTAL_LIFECYCLE_UID } = process.env;

const bus = await connect({
  servers: (process.env.COTAL_URLS ?? NATS_URL).split(","),
  ...(NATS_URL.startsWith("tls:") && { tls: { caFile: process.env.NATS_CA } }),
  inboxPrefix: COTAL_INBOX,
  // Each expiry disconnects. A function, so that each reconnection reads the renewed file.
  authenticator: credsAuthenticator(() => readFileSync(NATS_CREDS)),
  // Otherwise the second expiry in a row closes the connection for good.
  ignoreAuthErrorAbort: true,
  maxReconnectAttempts: -1,
  reconnectTimeWait: 250,
  waitOnFirstConnect: true,
});

// False while there is no manager.
async function report(command, body = {}) {
  const subject = `cotal.${COTAL_SPACE}.agent.${COTAL_NAME}.${COTAL_LIFECYCLE_UID}.${command}`;
  try {
    return !(await bus.request(subject, JSON.stringify(body), { timeout: 2000 })).json().error;
  } catch {
    return false;
  }
}

let answered = 0;
bus.subscribe("greet", {
  callback: (error, message) => {
    if (error) throw error;
    message.respond(`hello from ${COTAL_NAME}`);
    report("progress", { text: `answered ${++answered}` });
  },
});
while (!(await report("ready"))) await new Promise((wake) => setTimeout(wake, 1000));

for await (const status of bus.status()) if (status.type === "reconnect") console.log("reconnected");
