// A module that is loaded anew (reloading.js) passes its query on to the files that it imports.

/** @type {import("node:module").ResolveHook} */
export async function resolve(specifier, context, nextResolve) {
  const resolved = await nextResolve(specifier, context);
  const query = /\?v=\d+$/.exec(context.parentURL ?? "")?.[0];
  const isOwn = /^file:[^?#]*$/.test(resolved.url) && !resolved.url.includes("/node_modules/");
  return query && isOwn ? { ...resolved, url: resolved.url + query } : resolved;
}
