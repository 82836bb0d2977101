import { defineConfig } from "@playwright/test";

export default defineConfig({
  testDir: "tests",
  // The package is tested as it was built.
  build: { external: ["**/dist/**"] },
  forbidOnly: true,
  reporter: "list",
  timeout: 120_000,
  expect: { timeout: 30_000 },
  workers: 2,
});
