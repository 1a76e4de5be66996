// The official AG-UI client, for one thread. Each line of input is a run, and each line of output its result.
import { createInterface } from "node:readline";
import { HttpAgent } from "@ag-ui/client";

const agent = new HttpAgent({ url: "", threadId: process.argv[2] });
let count = 0;
for await (const line of createInterface({ input: process.stdin })) {
  const { url, headers, say, resume } = JSON.parse(line);
  Object.assign(agent, { url, headers });
  for (const content of say) agent.addMessage({ id: `${process.pid}-${count++}`, role: "user", content });
  const events = [];
  let error = null;
  try {
    await agent.runAgent({ resume: resume ?? undefined }, { onEvent: ({ event }) => void events.push(event) });
  } catch (thrown) {
    error = thrown.message;
  }
  console.log(JSON.stringify({ events, error, messages: agent.messages }));
}
