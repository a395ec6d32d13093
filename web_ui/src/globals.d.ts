/** Set by build.js. */
declare const FRAME_URL: string;

declare module "*.css";
