// Lists the tools at a URL, calls each, and prints what came back. The client throws if a list is
// malformed, or if a result does not fit its tool's output schema.
const [url, generation] = process.argv.slice(2);

const { Client, StreamableHTTPClientTransport } =
  generation === "1"
    ? {
        ...(await import("@modelcontextprotocol/sdk/client/index.js")),
        ...(await import("@modelcontextprotocol/sdk/client/streamableHttp.js")),
      }
    : await import("@modelcontextprotocol/client");

const client = new Client({ name: "test", version: "1" }, { versionNegotiation: { mode: "auto" } });
const headers = { authorization: `Bearer ${process.env.GREENROOM_KEY}` };
await client.connect(new StreamableHTTPClientTransport(new URL(url), { requestInit: { headers } }));

const seen = {};
for (const { name, annotations } of (await client.listTools()).tools) {
  const { isError, content, structuredContent } = await client.callTool({ name, arguments: {} });
  seen[name] = { annotations, isError, text: content[0].text, structuredContent };
}
await client.close();
console.log(JSON.stringify(seen));
